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

/* Defines out = a times some columns. Unlike those above, this matrix is stored by columns. */
#define TRANSFORM(name, n)                                                                 \
  OUT_OF_LINE void name(const vec *restrict a, const vec *restrict columns, i64 n_columns, \
                        vec *restrict out) {                                               \
    for (i64 c = 0; c < n_columns * n; c += n) _Pragma("GCC unroll 4")                     \
    for (int i = 0; i < n; i++) {                                                          \
      vec sum = a[i] * columns[c];                                                         \
      _Pragma("GCC unroll 4")                                                              \
      for (int k = 1; k < n; k++) sum += a[k * n + i] * columns[c + k];                    \
      out[c + i] = sum;                                                                    \
    }                                                                                      \
  }
