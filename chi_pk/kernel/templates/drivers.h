/* Linear states that drive nonlinear ones and feel nothing back, as a drug's kinetics drive its
 * effect. The explicit stepper takes them from their modes at each stage. So neither their fast
 * rates nor their long tails hold its steps back. A step in which the modes are unsound is an
 * ordinary one. */

#include "modes.h"

#define DRIVER_SPACE(b)                 \
  MODE_SPACE(b) X(forcing, WIDTH(b, M)) \
  X(drivers, 2 * WIDTH(b, M))

/* The longest step that cannot stride over a transient which began at time 0. */
static vec longest_driven_step(struct block *b, vec time) {
  if (!b->is_prepared) {
    if (FORCED) forcing(&b->m, b->t, b->x, b->forcing);
    find_modes(b);
    b->is_prepared = 1;
  }
  vec fastest = splat(0.);
  EACH_MODE(i) fastest = greater(magnitude(MODE_RATE(b, i)), fastest);
  /* A power or a saturation of a state that starts from 0 moves faster than any mode, which can
   * fool a long first step. */
  const vec longest = DRIVE_IS_CURVED
                          ? lesser(0.5 * (time + 1 / fastest), 2 * time + 0.03 / fastest)
                          : time + 1.5 / fastest;
  return choose(b->has_modes, longest, splat(INFINITE));
}

static void begin_driving(struct block *b, mask who) {
  vec *w = b->drivers + WIDTH(b, M);
  mask flows = NO_LANES;
  EACH_LAYER(&b->m, d) EACH_MODE(i) {
      b->drivers[d * M + i] = b->x[d * N + LINEAR_STATE[i]];
      w[d * M + i] = b->forcing[d * M + i] + b->m.inputs[d * N + LINEAR_STATE[i]];
      flows |= w[d * M + i] != 0;
    }
  b->inflow = IS_FORCED(b) && any(who & flows) ? w : 0;
  b->is_driven = who & b->has_modes;
}

/* In these lanes, sets the drivers among the states x to what their modes last gave. */
OUT_OF_LINE void put_drivers(const struct block *b, mask who, vec *restrict x) {
  EACH_LAYER(&b->m, d) EACH_MODE(i) {
      vec *own = &x[d * N + LINEAR_STATE[i]];
      *own = choose(who, b->by_modes[d * M + i], *own);
    }
}

/* Sets them to their values at a time after the step's start. Returns the lanes in which it did. */
INLINE mask drive(struct block *b, vec after, vec *x) {
  if (!any(b->is_driven)) return NO_LANES;
  const mask sound = b->is_driven & step_by_modes(b, after, b->drivers, b->inflow);
  put_drivers(b, sound, x);
  return sound;
}

/* The drivers have no error. Without theirs to keep the steps short, that of the others is
 * underestimated. */
INLINE void weigh_driven_errors(const struct block *b, vec *error) {
  const mask is_driven = b->is_driven;
  const vec caution = choose(is_driven, splat(4.), splat(1.));
  EACH_LAYER(&b->m, d) {
    vec *own = error + d * N;
    EACH_STATE(i) own[i] *= caution;
    EACH_MODE(i) own[LINEAR_STATE[i]] = keep(~is_driven, own[LINEAR_STATE[i]]);
  }
}
