/* A posterior's log-density and its gradient, from the functions that sampling/compiled.py writes.
 *
 * A point holds N_OWN coordinates for each subject, and then the N_TOP that all share, which are
 * the functions' parameters. Each lane takes one point. */

#include "job.h"
#include "target.h"

struct observation {
  i64 channel, sample;
};

struct posterior {
  const double *settings;       /* what all subjects' functions read as covariates */
  const double *subject_inputs; /* (n_subjects, N_INPUTS) */
  const i64 *starts;            /* of each subject's observations */
  const struct observation *observations;
  const double *observed; /* (n_observations, 2): the value, and the side that is censored */
  const i64 *offsets, *wrt, *layers; /* for the solver, as in KernelSimulator.entry */
  i64 (*run)(const struct job *, const struct call *, i64, i64, int (*)(void));
  const struct job *job;
  int (*poll)(void);
  i64 n_subjects, n_samples, n_wrt, form;
};

struct lanes {
  struct model m;
  i64 first, n; /* among the points */
  vec top[N_TOP + 1], settings[N_SETTINGS + 1], constants[N_CONSTANTS + 1], inputs[N_INPUTS + 2];
  vec own[N_OWN + 1];
};

#define EACH(i, n) for (i64 i = 0; i < (n); i++)
#define SIZE (p->n_subjects * N_OWN + N_TOP)
#define N_COLUMNS (N_DIM + 1) /* psi, and the subject's log-density in the population */

typedef void function(const struct model *, vec, const vec *, vec *);
typedef void function_back(const struct model *, vec, const vec *, const vec *, vec *);
static function *const SUBJECT[] = {SUBJECTS}, *const TERM[] = {TERMS};
static function_back *const SUBJECT_BACK[] = {SUBJECTS_BACK};
static const int N_READ[] = {SAMPLES_READ};

INLINE vec gathered(const double *from, const i64 *rows) {
#define AT(l) from[rows[l]]
#if LANES == 8
  return (vec){AT(0), AT(1), AT(2), AT(3), AT(4), AT(5), AT(6), AT(7)};
#else
  return (vec){AT(0), AT(1), AT(2), AT(3)};
#endif
}

/* Lanes beyond the last point repeat the first. */
OUT_OF_LINE void load(const struct lanes *b, vec *to, i64 n, const double *from, i64 stride) {
  EACH(l, LANES) {
    const double *row = from + (b->first + (l < b->n ? l : 0)) * stride;
    EACH(i, n) to[i][l] = row[i];
  }
}

OUT_OF_LINE void store(const struct lanes *b, const vec *from, i64 n, double *to, i64 stride) {
  EACH(l, b->n)
    EACH(i, n) to[(b->first + l) * stride + i] = from[i][l];
}

OUT_OF_LINE void begin(struct lanes *b, const struct posterior *p, const double *points, i64 first,
                       i64 n_rows) {
  b->m = (struct model){.parameters = b->top,
                        .covariates = b->settings,
                        .constants = b->constants,
                        .inputs = b->inputs,
                        .active = ~NO_LANES};
  b->first = first, b->n = n_rows - first < LANES ? n_rows - first : LANES;
  load(b, b->top, N_TOP, points + SIZE - N_TOP, SIZE);
  EACH(i, N_SETTINGS) b->settings[i] = splat(p->settings[i]);
  constants(&b->m, b->constants);
}

OUT_OF_LINE void take_subject(struct lanes *b, const struct posterior *p, const double *points,
                              i64 s) {
  load(b, b->own, N_OWN, points + s * N_OWN, SIZE);
  EACH(i, N_INPUTS) b->inputs[i] = splat(p->subject_inputs[s * N_INPUTS + i]);
}

/* Fills psi, which is (n_rows, n_subjects, N_COLUMNS). */
EXPORT __attribute__((noinline)) void individuals(const struct posterior *p, i64 n_rows,
                                                  const double *points, double *psi) {
  struct lanes b;
  for (i64 first = 0; first < n_rows; first += LANES) {
    begin(&b, p, points, first, n_rows);
    EACH(s, p->n_subjects) {
      vec out[N_COLUMNS];
      take_subject(&b, p, points, s);
      SUBJECT[p->form](&b.m, splat(0.), b.own, out);
      store(&b, out, N_COLUMNS, psi + s * N_COLUMNS, p->n_subjects * N_COLUMNS);
    }
  }
}

/* Given the solver's results at psi. Returns the number of rows that are not finite. */
EXPORT __attribute__((noinline)) i64 score(const struct posterior *p, i64 n_rows,
                                           const double *points, const double *psi,
                                           const double *results, const i64 *layers, double *values,
                                           double *gradients) {
  struct lanes b;
  i64 n_failed = 0;
  for (i64 first = 0; first < n_rows; first += LANES) {
    const vec zero = {0}, one = splat(1.);
    vec value, d_top[N_TOP + 1] = {0}, d_constants[N_CONSTANTS + 1] = {0};
    i64 rows[LANES];
    begin(&b, p, points, first, n_rows);
    EACH(l, LANES) rows[l] = (first + (l < b.n ? l : 0)) * p->n_samples;
    b.m.gradient = d_top, b.m.constant_gradient = d_constants;
    shared(&b.m, zero, 0, &value);
    shared_back(&b.m, zero, 0, &one, 0);
    EACH(s, p->n_subjects) {
      vec x[N_COLUMNS + N_SOLVED], out[1 + N_DIM + N_SOLVED], d_psi[N_COLUMNS] = {0};
      load(&b, x, N_COLUMNS, psi + s * N_COLUMNS, p->n_subjects * N_COLUMNS);
      value += x[N_DIM], d_psi[N_DIM] = one;
      for (i64 o = p->starts[s]; o < p->starts[s + 1]; o++) {
        const i64 channel = p->observations[o].channel;
        const double *f = results + p->observations[o].sample;
        EACH(j, N_READ[channel]) x[N_DIM + j] = gathered(f + j, rows);
        EACH(i, 2) b.inputs[i] = splat(p->observed[2 * o + i]);
        TERM[channel](&b.m, zero, x, out);
        value += out[0];
        EACH(i, N_DIM) d_psi[i] += out[1 + i];
        EACH(j, N_READ[channel])
          EACH(i, N_MECHANISTIC)
            d_psi[i] +=
                out[1 + N_DIM + j] * gathered(f + j + layers[i] * n_rows * p->n_samples, rows);
      }
      vec d_own[N_OWN + 1];
      take_subject(&b, p, points, s);
      SUBJECT_BACK[p->form](&b.m, zero, b.own, d_psi, d_own);
      store(&b, d_own, N_OWN, gradients + s * N_OWN, SIZE);
    }
    constants_back(&b.m);
    store(&b, d_top, N_TOP, gradients + SIZE - N_TOP, SIZE);
    store(&b, &value, 1, values, 1);
  }
  EACH(r, n_rows) {
    int is_finite = __builtin_isfinite(values[r]);
    EACH(i, SIZE) is_finite &= __builtin_isfinite(gradients[r * SIZE + i]);
    if (!is_finite) values[r] = NOT_A_NUMBER, n_failed++;
  }
  return n_failed;
}

/* The whole, as a `density`. Python sees to any row that fails. */
EXPORT i64 evaluate(const struct posterior *p, i64 n_rows, const double *points, double *values,
                    double *gradients) {
  const i64 n = n_rows * p->n_subjects, n_results = (1 + p->n_wrt) * n_rows * p->n_samples;
  double *psi = __builtin_malloc((n * (N_COLUMNS + 2) + n_results) * sizeof(double));
  if (!psi) return n_rows;
  const struct call call = {.parameters = psi,
                            .offsets = p->offsets,
                            .wrt = p->wrt,
                            .fates = psi + n * N_COLUMNS,
                            .results = psi + n * (N_COLUMNS + 2),
                            .n_batch = n_rows,
                            .n_subjects = p->n_subjects,
                            .n_columns = N_COLUMNS,
                            .n_wrt = p->n_wrt};
  individuals(p, n_rows, points, psi);
  i64 n_failed = p->run(p->job, &call, 0, n, p->poll);
  if (!n_failed)
    n_failed = score(p, n_rows, points, psi, call.results, p->layers, values, gradients);
  __builtin_free(psi);
  return n_failed;
}
