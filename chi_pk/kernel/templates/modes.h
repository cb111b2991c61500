/* Linear systems by their modes: A = V diag(rates) W, where W is the inverse of V.
 *
 * A function f of A is then V diag(f(rates)) W. Along a change dA, its derivative is V D W, where
 * D is W dA V with each entry times the divided difference of f between two rates (Daleckii and
 * Krein, 1965). Where rates nearly coincide, the modes are large and cancel. So each result is
 * checked, and a lane that has lost digits is left to levels.h.
 *
 * Matrices are stored by columns. */

#define MAX_SWEEPS 16
#define NEGLIGIBLE 0x1p-54
#define MOST_LOSS 500 /* the factor by which close rates may magnify the rounding in V and W */
/* How far a state's terms may exceed their sum, by its CARE. Sensitivities lose the square. */
#define MOST_CANCELLED(i) (CARE[i] ? 2e3 : 1e6)
#define MODE_SPACE(b) X(modes, WIDTH(b, N *N) + 2 * N * N)
#define RIGHT(b) ((b)->modes)             /* V */
#define LEFT(b) ((b)->modes + N * N)      /* W */
#define MODAL(b) ((b)->modes + 2 * N * N) /* W A V, and W dA V for each direction */
#define MODE_RATE(b, i) MODAL(b)[(i) * (N + 1)]

/* A function at each rate, and its divided difference between each two. */
struct spectrum {
  vec values[N], differences[N * N];
};

/* (x, y) = (x + q y, y + p x) times the scale, for each of N pairs. */
INLINE void shear(vec *x, vec *y, int stride, vec p, vec q, vec scale) {
  for (int k = 0; k < N * stride; k += stride) {
    const vec first = x[k], second = y[k];
    x[k] = (first + q * second) * scale;
    y[k] = (second + p * first) * scale;
  }
}

/* Jacobi's step, in the form that needs no symmetry: clears the entries between modes i and j.
 * Returns the lanes in which that changed anything, and raises their loss. */
INLINE mask uncouple(struct block *b, int i, int j, mask one_way_too, vec *loss) {
  vec *a = MODAL(b), *V = RIGHT(b), *W = LEFT(b);
  const vec above = a[j * N + i], below = a[i * N + j], loop = above * below;
  const vec first = MODE_RATE(b, i), second = MODE_RATE(b, j), half = 0.5 * (first - second);
  const mask open = b->has_modes & ((loop != 0) | (one_way_too & ((above != 0) | (below != 0))));
  if (!any(open)) return NO_LANES;
  const vec least = NEGLIGIBLE * magnitude(half);
  mask matters = NO_LANES;
  for (int k = 0; k < N; k++) {
    const vec own = magnitude(V[i * N + k]), other = magnitude(V[j * N + k]);
    matters |=
        ~(magnitude(above) * own <= least * other) | ~(magnitude(below) * other <= least * own);
  }
  matters &= open;
  if (any(matters)) {
    const vec root = exact_sqrt(half * half + loop);
    const vec inverse = keep(matters, 1 / (half + choose(half < 0, -root, root)));
    const vec p = -above * inverse, q = below * inverse;
    const vec scale = 1 / (1 - p * q);
    const vec closeness = 0.25 * magnitude(first * inverse);
    *loss *= greater(keep(one_way_too, closeness), splat(1.));
    b->has_modes &= (*loss < MOST_LOSS) & (scale < 1.25); /* The latter fails near oscillation. */
    shear(V + i * N, V + j * N, 1, p, q, splat(1.));
    shear(a + i * N, a + j * N, 1, p, q, splat(1.));
    shear(W + i, W + j, N, -q, -p, scale);
    shear(a + i, a + j, N, -q, -p, scale);
    MODE_RATE(b, i) = first + loop * inverse;
    MODE_RATE(b, j) = second - loop * inverse;
  }
  a[j * N + i] = keep(~open, above);
  a[i * N + j] = keep(~open, below);
  return matters;
}

/* States that exchange both ways go first. Until then, a diagonal entry is no rate, and may equal
 * that of a state upstream by chance. */
OUT_OF_LINE void find_modes(struct block *b) {
  matrix(&b->m, b->t, b->x, MODAL(b));
  for (int e = 0; e < N * N; e++) RIGHT(b)[e] = LEFT(b)[e] = splat((double)!(e % (N + 1)));
  b->has_modes = ~NO_LANES;
  vec loss = splat(1.);
  mask one_way_too = NO_LANES, open = b->running;
  for (int sweep = 0; N > 1 && sweep < MAX_SWEEPS && any(open); sweep++) {
    mask moved = NO_LANES;
    for (int j = 1; j < N; j++)
      for (int i = j - 1; i >= 0; i--) moved |= uncouple(b, i, j, one_way_too, &loss);
    open &= b->has_modes & (moved | ~one_way_too);
    one_way_too |= ~moved;
  }
  if (N > 1) b->has_modes &= ~open;
  EACH_DIRECTION(&b->m, d)
    if (N > 1) {
      vec product[N * N];
      transform(MODAL(b) + d * N * N, RIGHT(b), N, product);
      transform(LEFT(b), product, N, MODAL(b) + d * N * N);
    }
}

/* The divided difference of exp(rate h), from its values at two rates that differ by the gap. */
OUT_OF_LINE __attribute__((const)) vec exp_difference(vec first, vec second, vec gap, vec h) {
  const vec u = gap * h, z = u * u; /* The series is that of tanh(u / 2) / u. */
  const vec series = 1. / 2 - z * (1. / 24 - z * (1. / 240 - z * (17. / 40320)));
  return choose(z < 1e-3, (first + second) * h * series, (first - second) / gap);
}

/* exp(rate h) */
INLINE void find_decay(const struct block *b, vec h, struct spectrum *E) {
  for (int i = 0; i < N; i++) E->values[i] = fast_exp(MODE_RATE(b, i) * h);
  for (int i = 0; N_DIRECTIONS(&b->m) && i < N; i++) {
    E->differences[i * N + i] = h * E->values[i];
    for (int j = 0; j < i; j++)
      E->differences[i * N + j] = E->differences[j * N + i] =
          exp_difference(E->values[i], E->values[j], MODE_RATE(b, i) - MODE_RATE(b, j), h);
  }
}

/* The integral of exp(rate t) up to h, which is a divided difference with the rate 0. */
OUT_OF_LINE void find_integral(const struct block *b, vec h, const struct spectrum *E,
                               struct spectrum *F) {
  for (int i = 0; i < N; i++)
    F->values[i] = exp_difference(E->values[i], splat(1.), MODE_RATE(b, i), h);
  for (int i = 0; N_DIRECTIONS(&b->m) && i < N; i++)
    for (int j = 0; j <= i; j++) {
      const mask swap = magnitude(MODE_RATE(b, i)) < magnitude(MODE_RATE(b, j));
      const vec fast = choose(swap, MODE_RATE(b, j), MODE_RATE(b, i));
      const vec rise = E->differences[i * N + j] - choose(swap, F->values[i], F->values[j]);
      const vec u = MODE_RATE(b, i) * h, v = MODE_RATE(b, j) * h;
      const vec series = 1. / 2 + (u + v) * (1. / 6) + (u * u + u * v + v * v) * (1. / 24);
      F->differences[i * N + j] = F->differences[j * N + i] =
          choose(magnitude(fast * h) < 1e-3, h * h * series, rise / fast);
    }
}

/* Adds W f(A) x to y, and the sizes of the terms of its values to `terms`. */
OUT_OF_LINE void add_modes(const struct block *b, const struct spectrum *restrict f,
                           const vec *restrict x, vec *restrict y, vec *restrict terms) {
  const vec *restrict W = LEFT(b), *restrict changes = MODAL(b);
  vec weights[N * N];
  EACH_STATE(i) {
    vec sum = splat(0.), size = splat(0.);
    EACH_STATE(k) sum += W[k * N + i] * x[k], size += magnitude(W[k * N + i] * x[k]);
    y[i] += f->values[i] * sum;
    terms[i] += magnitude(f->values[i]) * size;
    if (SENSITIVITIES)
      EACH_STATE(k) weights[i * N + k] = f->differences[i * N + k] * sum;
  }
  EACH_DIRECTION(&b->m, d)
    EACH_STATE(i) {
      vec sum = splat(0.), moved = y[d * N + i];
      EACH_STATE(k) {
        sum += W[k * N + i] * x[d * N + k];
        moved += changes[d * N * N + k * N + i] * weights[k * N + i];
      }
      y[d * N + i] = moved + f->values[i] * sum;
    }
}

/* x = f(A) x + g(A) w, where w may be null. Returns the lanes that are left as they were. */
OUT_OF_LINE mask apply_functions(struct block *b, mask who, const struct spectrum *f, vec *x,
                                 const struct spectrum *g, const vec *w) {
  vec *y = b->scratch, *next = b->work, terms[N] = {0};
  __builtin_memset(y, 0, SIZE(b) * sizeof(vec));
  add_modes(b, f, x, y, terms);
  if (w) add_modes(b, g, w, y, terms);
  transform(RIGHT(b), y, 1 + N_DIRECTIONS(&b->m), next);
  mask sound = who & b->has_modes;
  for (int i = 0; N > 1 && i < N; i++) {
    vec size = splat(0.);
    EACH_STATE(k) size += magnitude(RIGHT(b)[k * N + i]) * terms[k];
    sound &= size <= MOST_CANCELLED(i) * magnitude(next[i]) + 1e-300;
  }
  copy_lanes(sound, x, next, SIZE(b));
  return who & ~sound;
}

INLINE mask step_by_modes(struct block *b, mask who, vec h, vec *x, const vec *w) {
  struct spectrum E, F;
  if (!any(who & b->has_modes)) return who;
  find_decay(b, h, &E);
  if (w) find_integral(b, h, &E, &F);
  return apply_functions(b, who, &E, x, &F, w);
}

/* x = x + E x + E^2 x + ..., where E = exp(A h), in lanes whose modes all decay. Returns the
 * others.
 */
INLINE mask accumulate_by_modes(struct block *b, mask who, vec h, vec *x) {
  struct spectrum f;
  mask decays = who;
  find_decay(b, h, &f);
  for (int i = 0; i < N; i++) {
    const vec rate = MODE_RATE(b, i);
    decays &= rate * h < -1e-6;
    f.values[i] = -1 / (rate * exp_difference(f.values[i], splat(1.), rate, h));
  }
  for (int e = 0; N_DIRECTIONS(&b->m) && e < N * N; e++)
    f.differences[e] *= f.values[e / N] * f.values[e % N];
  return apply_functions(b, decays, &f, x, 0, 0) | (who & ~decays);
}
