/* The step loop of both Runge-Kutta methods. The explicit one interpolates its samples. The stiff
 * one steps onto them, since a stiff state can be accurate at both ends and wrong in between. */

#include "runge_kutta.h"
#if EXPLICIT
#include "explicit.h"
#else
#include "stiff.h"
#endif
#if N_SWITCHES
#include "crossings.h"
#endif

#define MAX_STEPS 1e6   /* from one sample or dose to the next */
#define MAX_STALLS 1000 /* tries in a row that bring the clock no further */
#define STEPPER_SPACE(b) \
  X(trial, SIZE(b)) X(k, STAGES * SIZE(b)) X(weights, SIZE(b)) X(peak, N) X(between, SIZE(b)) \
  METHOD_SPACE(b)

static void constants_changed(struct block *b) {}

/* The step that suited the time after the last dose is the best guess after this one. */
static void edge_passed(struct block *b, mask who) {
  b->h = choose(who, b->h_after_edge, b->h);
  b->fresh |= who;
}

static void forget_steps(struct block *b, mask who) {
  b->h_after_edge = keep(~who, b->h_after_edge);
  edge_passed(b, who);
}

/* Roughly a^(-1 / n), from the bits of a, which are roughly its logarithm. */
INLINE vec inverse_root(vec a, int n) {
  const i64 one = 0x3ff0000000000000LL;
  return (vec)(one - (((integers)a - one) >> 12) * (4096 / n));
}

INLINE void write_due_samples(struct block *b, mask go) {
  for (mask ready; any(ready = go & b->running & (b->due <= b->t));)
    write_sample(b, ready, b->x, splat(0.));
}

/* Takes these lanes to the target, and writes the samples on the way. */
OUT_OF_LINE void advance(struct block *b, mask go, vec target) {
  const i64 size = SIZE(b);
  const vec *last_slope = b->k + (STAGES - 1) * size;
  write_due_samples(b, go);
  if (!any(go &= b->running & (b->t < target))) return;
  rates(b, b->t, b->x, b->k);
  b->h = choose(go & (b->h == 0), 0.01 * (target - b->t), b->h);
  for (int i = 0; i < N; i++) b->peak[i] = greater(keep(go, magnitude(b->x[i])), b->peak[i]);

  vec steps = splat(0.), stalls = splat(0.), aim = splat(INFINITE);
  mask aimed = NO_LANES, switching = NO_LANES;
  for (i64 round = 1; any(go); round++) {
    const vec stop = EXPLICIT ? target : lesser(lesser(b->due, aim), target), start = b->t;
    /* Nothing announces a smooth pulse in time, so never stride far. */
    vec h = AUTONOMOUS ? b->h : lesser(b->h, 0.02 * greater(b->span, target - start));
    const mask lands = 1.05 * h >= stop - start;
    h = keep(go, choose(lands, stop - start, h));
    vec end = choose(lands, stop, start + h);

    const vec error = lesser(attempt_step(b, go, h), splat(1e12));
    mask passed = go & (error <= 1), crossed = NO_LANES;
    vec next = h * lesser(0.9 * inverse_root(error, 2 * ERROR_ORDER), splat(8.));
    next = choose(passed & lands, greater(next, b->h), next);
    if (EXPLICIT && b->job->may_hand_over && round >= 128 && round % 32 == 0) {
      fail(b, go & looks_stiff(b, h) & (target - start > 500 * h), TOO_STIFF);
      passed &= b->running;
    }

#if N_SWITCHES
    prepare_interpolation(b, h);
    const struct crossing crossing = find_crossing(b, passed, h, end);
    const vec roughness = keep(passed & (h > 1e-7 * b->span), crossing.roughness);
    next = lesser(next, h * greater(0.7 * inverse_root(roughness, 2), splat(0.1)));
    passed &= ~(roughness > 1);
    if (!EXPLICIT) { /* Step again, to end at the crossing, where interpolation is accurate. */
      const mask again = passed & crossing.found & ~aimed & (crossing.theta < 1) & (crossing.t > start);
      aimed = again | (aimed & (~passed | (~crossing.found & (aim < INFINITE))));
      aim = choose(again, crossing.t, choose(passed & (end >= aim), splat(INFINITE), aim));
      passed &= ~again;
    }
    crossed = passed & crossing.found;
    aim = choose(crossed, splat(INFINITE), aim);
    end = choose(crossed, crossing.t, end);
    if (REVERSE && any(passed)) note_step(b, passed, h, crossing.theta, b->k);
#else
    if (REVERSE && any(passed)) note_step(b, passed, h, splat(1.), b->k);
#endif

    const vec due = b->due;
    if (EXPLICIT && any(passed & (due < end))) {
      if (!N_SWITCHES) prepare_interpolation(b, h);
      for (mask ready; any(ready = passed & b->running & (b->due < end));) {
        interpolate(b, (b->due - start) / h, h, last_slope, size);
        write_sample(b, ready, b->between, h);
      }
    }
#if N_SWITCHES
    if (any(crossed)) {
      interpolate(b, crossing.theta, h, last_slope, size);
      copy_lanes(crossed, b->trial, b->between, size);
    }
#endif
    EACH_OF(j, size) {
      b->x[j] = choose(passed, b->trial[j], b->x[j]);
      b->k[j] = choose(passed, last_slope[j], b->k[j]);
    }
    EACH_OF(i, N) b->peak[i] = greater(keep(passed, magnitude(b->x[i])), b->peak[i]);
    b->t = choose(passed, end, start);
    b->h = choose(go, next, b->h);
    b->h_after_edge = choose(passed & b->fresh, next, b->h_after_edge);
    b->fresh &= ~passed;
#if N_SWITCHES
    if (any(crossed)) {
      pass_crossing(b, crossed);
      rates(b, b->t, b->x, b->scratch);
      copy_lanes(crossed, b->k, b->scratch, size);
    }
#endif
    write_due_samples(b, passed);

    steps = keep(b->due == due, steps + 1);
    stalls = keep(b->t - start <= keep(crossed, 1e-9 * b->span), stalls + 1);
    switching = (switching | crossed) & (stalls > 0);
    if (any(go & ((stalls > MAX_STALLS) | (steps > MAX_STEPS) | (b->h == 0)))) {
      fail(b, go & (stalls > MAX_STALLS) & switching, ENDLESS_SWITCHING);
      fail(b, go & ((stalls > MAX_STALLS) | (b->h == 0)), NOT_FINITE);
      fail(b, go & (steps > MAX_STEPS), TOO_MANY_STEPS);
    }
    go &= b->running & (b->t < target);
  }
}
