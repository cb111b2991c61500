/* What the generated functions read.
 *
 * An array of n quantities holds their n values, then n derivatives for each direction: each of
 * the parameters that sensitivities are taken by, or what hubs.h puts in their place. */

#include "vector.h"
#include "elementary.h"

struct model {
  vec *parameters;
  vec *covariates; /* and after them what history.h holds */
  vec *constants;  /* whatever depends on those two alone */
  vec *hubs;       /* see hubs.h */
  vec *switches;   /* comparisons and floors of time or states, held fixed during a step */
  vec *inputs;     /* the rate of infusion into each state */
  vec *delay;      /* the derivatives of the time of the jump that is being passed */
  vec *residue;    /* what rounding has left out of the time */
  const i64 *wrt;  /* each direction's parameter */
  i64 n_wrt;
  /* In reverse mode, the *_back functions add to these gradients, in the active lanes. */
  vec *gradient, *constant_gradient;
  mask active;
};

#if FIXED_DIRECTIONS
#define N_DIRECTIONS(m) FIXED_DIRECTIONS
#define LAYERS_FROM(first, m, d) \
  _Pragma("GCC unroll 8")        \
  for (i64 d = first; d <= FIXED_DIRECTIONS; d++)
#else
#define N_DIRECTIONS(m) (SENSITIVITIES ? (m)->n_wrt : 0)
#define LAYERS_FROM(first, m, d) for (i64 d = first; d <= N_DIRECTIONS(m); d++)
#endif
#define EACH_DIRECTION(m, d) LAYERS_FROM(1, m, d)
#define EACH_LAYER(m, d) LAYERS_FROM(0, m, d) /* values too */
#define EACH_STATE(i)     \
  _Pragma("GCC unroll 4") \
  for (int i = 0; i < N; i++)
#if N <= 8
#define MODEL_FUNCTION INLINE void
#else
#define MODEL_FUNCTION OUT_OF_LINE void
#endif
