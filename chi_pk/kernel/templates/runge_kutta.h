/* What the explicit and the stiff method share: stages, the error norm and interpolation. */

/* A state is held to the relative tolerance until it falls to this share of its own peak, by its
 * CARE: passive, as a depot is; read by an output or a nonlinear term; or able to grow back. */
static const double FLOORS[] = {1e-4, 1e-16, 1e-100};
#define EMPTY 1e-14 /* of the doses: a state whose peak is below this has yet to find its size */
/* Sensitivities share the states' modes, so they seldom need to steer the step. */
#define SENSITIVITY_SLACK 30

/* A small model's whole step fits in the registers, if nothing is called. */
#if EXPLICIT && (FIXED_DIRECTIONS || (!SENSITIVITIES && N <= 8))
#define IN_REGISTERS INLINE
#define EACH_OF(j, n)     \
  _Pragma("GCC unroll 8") \
  for (i64 j = 0; j < (n); j++)
#else
#define IN_REGISTERS OUT_OF_LINE
#define EACH_OF(j, n) for (i64 j = 0; j < (n); j++)
#endif

/* The derivatives at some time after b->t. */
IN_REGISTERS void rates(const struct block *b, vec after, const vec *restrict x,
                        vec *restrict out) {
  const vec t = b->t + after;
  if (N_CLOCKS) *b->m.residue = b->unshown + (after - (t - b->t));
  flow(b, t, x, out);
  if (N_CLOCKS) *b->m.residue = splat(0.);
}

/* An amount that has decayed away wanders about 0, within its tolerance. Below 0 it would make a
 * root or a logarithm undefined, so there it counts as 0. */
INLINE void drop_negligible(const struct block *b, mask who, vec *x) {
  EACH_OF(i, N) {
    const mask gone = who & (x[i] < 0) & (x[i] > -b->negligible[i]);
    if (any(gone))
      EACH_LAYER(&b->m, d) x[d * N + i] = keep(~gone, x[d * N + i]);
  }
}

/* The weighted sum of entry j in the first n stages. */
INLINE vec stage_sum(const double *weights, int n, const vec *k, i64 size, i64 j) {
  vec sum = weights[0] * k[j];
  _Pragma("GCC unroll 8")
  for (int s = 1; s < n; s++)
    if (weights[s]) sum += weights[s] * k[s * size + j];
  return sum;
}

INLINE void combine(const vec *start, vec h, const double *weights, int n, const vec *k, i64 size,
                    vec *restrict out) {
  EACH_OF(j, size) out[j] = start[j] + h * stage_sum(weights, n, k, size, j);
}

/* The reciprocal of the error allowed in each entry, over a step that ends at `after`. */
INLINE void set_weights(struct block *b, mask who, const vec *restrict after) {
  const double rel_tol = b->job->rel_tol, given = b->job->abs_tol / rel_tol;
  const vec empty = EMPTY * amount_scale(b), *restrict x = b->x;
  vec *restrict weights = b->weights;
  EACH_OF(i, N) {
    const vec size = greater(magnitude(x[i]), magnitude(after[i]));
    const vec peak = b->peak[i], own = choose(peak < empty, 1e-8 * empty, FLOORS[CARE[i]] * peak);
    const vec floor = given ? splat(given) : own + b->relief * (peak + 0.01 * amount_scale(b));
    b->negligible[i] = choose(who, 10 * rel_tol * floor, b->negligible[i]);
    weights[i] = 1 / (rel_tol * (size + floor));
    EACH_DIRECTION(&b->m, d) {
      const vec slope = magnitude(x[d * N + i]) + magnitude(after[d * N + i]);
      const vec typical = (size + floor) * b->parameter_sizes[d];
      weights[d * N + i] = 1 / (SENSITIVITY_SLACK * rel_tol * (slope + typical));
    }
  }
}

INLINE vec squared_norm(const struct block *b, const vec *error) {
  vec sum = splat(0.);
  EACH_OF(j, SIZE(b)) sum += (error[j] * b->weights[j]) * (error[j] * b->weights[j]);
  return sum;
}

/* b->between = the first n entries at the share theta of the step: the cubic through both ends
 * and their slopes, plus the explicit method's quartic term in b->extra. */
OUT_OF_LINE void interpolate(struct block *b, vec theta, vec h, const vec *last_slope, i64 n) {
  const vec rest = 1 - theta;
  for (i64 j = 0; j < n; j++) {
    const vec change = b->trial[j] - b->x[j], early = h * b->k[j] - change;
    const vec late =
        change - h * last_slope[j] - early + (EXPLICIT ? rest * b->extra[j] : splat(0.));
    b->between[j] = b->x[j] + theta * (change + rest * (early + theta * late));
  }
}
