/* Small dense linear systems, stored by rows. There is no pivoting, since lanes could not agree. */

/* Replaces the matrix by its LU factors, and returns the least pivot. */
OUT_OF_LINE vec decompose(vec *a, int n) {
  vec least = splat(INFINITE);
  for (int k = 0; k < n; k++) {
    least = strict_min(a[k * n + k], least);
    for (int i = k + 1; i < n; i++) {
      if (!any(a[i * n + k] != 0)) continue;
      const vec factor = a[i * n + k] = keep(a[i * n + k] != 0, a[i * n + k] / a[k * n + k]);
      for (int j = k + 1; j < n; j++) a[i * n + j] -= guarded_mul(factor, a[k * n + j]);
    }
  }
  return least;
}

/* Replaces the right-hand side by the solution. */
OUT_OF_LINE void substitute(const vec *lu, int n, vec *y) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < i; j++) y[i] -= guarded_mul(lu[i * n + j], y[j]);
  for (int i = n - 1; i >= 0; i--) {
    for (int j = i + 1; j < n; j++) y[i] -= guarded_mul(lu[i * n + j], y[j]);
    y[i] /= lu[i * n + i];
  }
}

/* out = M times each of n columns. Unlike those above, M is stored by columns, and is N by N. */
OUT_OF_LINE void transform(const vec *restrict M, const vec *restrict columns, i64 n,
                           vec *restrict out) {
  for (i64 c = 0; c < n * N; c += N)
    EACH_STATE(i) {
      vec sum = splat(0.);
      EACH_STATE(k) sum += M[k * N + i] * columns[c + k];
      out[c + i] = sum;
    }
}
