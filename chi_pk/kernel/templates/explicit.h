/* The 5(4) pair of Dormand and Prince (1980), with Shampine's (1986) dense output. */

#if N_MODES
#include "drivers.h"
#else
#define DRIVER_SPACE(b)
#endif

#define STAGES 7
#define ERROR_ORDER 5
#define METHOD_SPACE(b) \
  X(extra, SIZE(b))     \
  DRIVER_SPACE(b)

static const double NODES[] = {0, 1. / 5, 3. / 10, 4. / 5, 8. / 9, 1, 1};
static const double TABLEAU[STAGES][STAGES - 1] = {
    {0},
    {1. / 5},
    {3. / 40, 9. / 40},
    {44. / 45, -56. / 15, 32. / 9},
    {19372. / 6561, -25360. / 2187, 64448. / 6561, -212. / 729},
    {9017. / 3168, -355. / 33, 46732. / 5247, 49. / 176, -5103. / 18656},
    {35. / 384, 0, 500. / 1113, 125. / 192, -2187. / 6784, 11. / 84},
};
static const double ERROR_WEIGHTS[] = {
    71. / 57600, 0, -71. / 16695, 71. / 1920, -17253. / 339200, 22. / 525, -1. / 40,
};
static const double QUARTIC_WEIGHTS[] = {
    -12715105075. / 11282082432,  0,
    87487479700. / 32700410799,   -10690763975. / 1880347072,
    701980252875. / 199316789632, -1453857185. / 822651844,
    69997945. / 29380423,
};

OUT_OF_LINE void take_stages(struct block *b, vec h, const vec *restrict x, vec *restrict k,
                             vec *restrict between, vec *restrict trial, vec *restrict error) {
  const i64 size = SIZE(b);
  _Pragma("GCC unroll 8")
  for (int s = 1; s < STAGES; s++) {
    vec *point = s == STAGES - 1 ? trial : between;
    combine(x, h, TABLEAU[s], s, k, size, point);
#if N_MODES /* The last two stages are at one time. */
    if (s < STAGES - 1) b->is_driven = drive(b, NODES[s] * h, point);
    else put_drivers(b, b->is_driven, point);
#endif
    if (HAS_ROOTS) drop_negligible(b, ~NO_LANES, point);
    rates(b, NODES[s] * h, point, k + s * size);
  }
  EACH_OF(j, size) error[j] = h * stage_sum(ERROR_WEIGHTS, STAGES, k, size, j);
}

/* States at rest show no error however long the step, but the derivative of such a step is wrong.
 * Forward sensitivities have their own error. For reverse mode, this stands in for it. */
OUT_OF_LINE vec error_at_rest(struct block *b, vec h) {
  vec *point = b->extra, fastest = splat(0.);
  for (int i = 0; i < N; i++) {
    const vec nudge = 100 / b->weights[i];
    for (int j = 0; j < N; j++) point[j] = j == i ? b->x[j] + nudge : b->x[j];
    rates(b, splat(0.), point, b->scratch);
    fastest = greater(magnitude(h * (b->scratch[i] - b->k[i]) / nudge), fastest);
  }
  const vec squared = fastest * fastest;
  const vec error = 1e-3 * fastest * squared * squared / (SENSITIVITY_SLACK * b->job->rel_tol);
  return error * error;
}

/* Fills b->trial and the stages, and returns the squared error over its tolerance. */
static vec attempt_step(struct block *b, mask who, vec h) {
#if N_MODES
  begin_driving(b, who);
#endif
  take_stages(b, h, b->x, b->k, b->between, b->trial, b->scratch);
#if N_MODES
  weigh_driven_errors(b, b->scratch);
#endif
  set_weights(b, who, b->trial);
  const vec error = squared_norm(b, b->scratch);
  const mask at_rest = who & (error < 1e-6);
  return REVERSE && any(at_rest) ? choose(at_rest, greater(error_at_rest(b, h), error), error)
                                 : error;
}

static void moved_on(struct block *b, mask who, int has_jumped) {}

static void prepare_interpolation(struct block *b, vec h) {
  const i64 size = SIZE(b);
  EACH_OF(j, size) b->extra[j] = h * stage_sum(QUARTIC_WEIGHTS, STAGES, b->k, size, j);
}

/* Whether the step just tried is held back by a mode that has died away. The last two stages are
 * at one time, so their difference measures the largest rate (Hairer and Wanner, section IV.2). */
static mask looks_stiff(const struct block *b, vec h) {
  const vec *last = b->k + (STAGES - 1) * SIZE(b), *before = last - SIZE(b);
  vec slopes = splat(0.), points = splat(0.);
  for (i64 j = 0; j < SIZE(b); j++) {
    const vec slope = h * (last[j] - before[j]) * b->weights[j];
    const vec point = (b->trial[j] - b->between[j]) * b->weights[j];
    slopes += slope * slope;
    points += point * point;
  }
  return slopes > 0.25 * points;
}
