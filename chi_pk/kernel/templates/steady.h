/* Steady state: the x that one dosing interval maps to itself.
 *
 * With P that map, M its Jacobian by differences and r = P(x) - x, the endless series would move
 * x by r + M r + M^2 r + ... That sum is taken by repeated squaring. Where it converges this is
 * Newton's step. Unlike a matrix inverse it keeps conserved totals, and it never lands on a
 * periodic solution that is unstable. Sensitivities converge under the same iteration. */

#define MAX_STEADY_ITERATIONS 60
#define MAX_DOUBLINGS 26 /* so one step looks up to 2^26 intervals ahead */
#define MAX_INTERVALS 0x1p32
#define MAX_RUN_IN 16384. /* intervals */
#define STEADY_TOLERANCE(b) (1e-8 + (LINEAR ? 0 : 5 * (b)->job->rel_tol))
#define STEADY_SPACE(b) X(steady, 6 * SIZE(b) + !LINEAR * 3 * N * N)

struct series {
  vec start, period;
  vec started, ended; /* the train's counters at the record's time */
  vec n_edges;        /* in one period */
};

INLINE struct train *last_train(const struct block *b, int l) {
  return train_at(b, l, b->lanes[l].n_trains - 1);
}

static void rewind_series(struct block *b, mask who, const struct series *series) {
  b->t = choose(who, series->start, b->t);
  EACH_LANE(l, who) {
    last_train(b, l)->started = series->started[l];
    last_train(b, l)->ended = series->ended[l];
    sum_inputs(b, l);
    if (N_CLOCKS && series->n_edges[l]) set_clocks(b, l, &b->job->doses[b->lanes[l].dose - 1]);
  }
  if (N_CLOCKS) update_constants(b);
  forget_steps(b, who); /* so that P is a function of x alone */
  restart_switches(b, who, 0);
  settle(b, who);
}

/* b->x = P(b->x) */
OUT_OF_LINE void run_period(struct block *b, mask who, const struct series *series) {
  const vec end = series->start + series->period;
  rewind_series(b, who & b->running, series);
  for (double n = 0; n <= 2; n++) {
    const mask at_edge = who & b->running & (n < series->n_edges);
    vec target = end;
    EACH_LANE(l, at_edge) target[l] = (b->lanes[l].edge = next_edge(b, l)).time;
    advance(b, who, lesser(target, end));
    if (any(at_edge & b->running)) pass_edges(b, at_edge & b->running);
  }
}

INLINE vec state_scale(const struct block *b, const vec *x, int i) {
#if LINEAR
  return greater(magnitude(x[i]), amount_scale(b));
#else
  return choose(b->peak[i] > 0, greater(magnitude(x[i]), b->peak[i]), 1e-6 * amount_scale(b));
#endif
}

/* What a change in each entry is measured against. */
static void set_sizes(const struct block *b, const vec *x, vec *sizes) {
  for (int i = 0; i < N; i++) {
    sizes[i] = magnitude(x[i]) + (LINEAR ? 1e-6 : 1e-4) * state_scale(b, x, i);
    EACH_DIRECTION(&b->m, d)
      sizes[d * N + i] = magnitude(x[d * N + i]) + sizes[i] * b->parameter_sizes[d];
  }
}

OUT_OF_LINE vec largest(const struct block *b, const vec *change, const vec *sizes) {
  vec result = splat(0.);
  for (i64 j = 0; j < SIZE(b); j++) result = strict_max(result, magnitude(change[j]) / sizes[j]);
  return result;
}

#if LINEAR
/* P(x) = E x + P(0). So n intervals leave E^n x of the start, and a sum that is doubled with n. */
static void find_fixed_point(struct block *b, mask who, const struct series *series) {
  const i64 size = SIZE(b);
  vec *left = b->steady + size, *total = left + size, *change = total + size;
  vec *sizes = change + size;
  copy_lanes(who, left, b->x, size);
  clear_lanes(who, b->x, size);
  run_period(b, who, series);
  prepare(b);
  who = adopt(b, who, accumulate_by_modes(b, series->period, b->x), b->x);
  if (!any(who &= b->running)) return;
  mask has_start = NO_LANES, open = who;
  for (i64 j = 0; j < size; j++) has_start |= (total[j] = left[j]) != 0;
  b->t = choose(who, series->start, b->t);
  for (double n = 1; any(open &= b->running); n *= 2) {
    if (n > MAX_INTERVALS) fail_lanes(b, open, NO_STEADY_STATE);
    /* With n intervals in the sum, `left` is brought from n - 1 to 2 n - 1. */
    if (any(open & has_start)) propagate(b, open & has_start, n * series->period, left, 0);
    copy_lanes(open, change, b->x, size);
    propagate(b, open, n * series->period, change, 0);
    for (i64 j = 0; j < size; j++) {
      b->x[j] += keep(open, change[j]);
      change[j] = b->x[j] + left[j] - total[j];
      total[j] = b->x[j] + left[j];
    }
    set_sizes(b, total, sizes);
    open &= ~(largest(b, change, sizes) <= (n < 1e4 ? 1e-12 * n : 1e-8));
  }
  copy_lanes(who, b->x, total, size);
}
#else
TRANSFORM(transform, N)

static void differentiate_period(struct block *b, mask who, const struct series *series,
                                 const vec *x, const vec *mapped, vec *M) {
  for (int k = 0; k < N; k++) {
    const vec nudge = 1e-5 * greater(state_scale(b, x, k), magnitude(mapped[k]));
    copy_lanes(who, b->x, x, SIZE(b));
    b->x[k] += keep(who, nudge);
    run_period(b, who, series);
    for (int i = 0; i < N; i++)
      M[k * N + i] = choose(who, (b->x[i] - mapped[i]) / nudge, M[k * N + i]);
  }
}

/* Turns r into r + M r + ..., and returns the lanes in which that sum ran its full course. */
static mask sum_series(struct block *b, mask who, const vec *M, int n_doublings, const vec *sizes,
                       vec *sum, vec *term) {
  vec *power = (vec *)M + N * N, *squared = power + N * N;
  mask complete = NO_LANES;
  copy_lanes(~NO_LANES, power, M, N * N);
  for (int doubling = 0; doubling < n_doublings && any(who); doubling++) {
    transform(power, sum, 1 + N_DIRECTIONS(&b->m), term);
    for (i64 j = 0; j < SIZE(b); j++) sum[j] += keep(who, term[j]);
    complete |= who & (largest(b, term, sizes) <= 1e-4 * largest(b, sum, sizes));
    transform(power, power, N, squared);
    vec trace = splat(0.);
    for (int i = 0; i < N; i++) trace += squared[i * N + i];
    who &= ~complete & (magnitude(trace) < N + 1); /* Beyond this, some mode grows. */
    copy_lanes(~NO_LANES, power, squared, N * N);
  }
  return n_doublings == MAX_DOUBLINGS ? complete | who : complete;
}

/* Iterates from b->x, and leaves the fixed point there. */
static void find_fixed_point(struct block *b, mask who, const struct series *series) {
  const i64 size = SIZE(b);
  vec *x = b->steady + size, *mapped = x + size, *change = mapped + size, *term = change + size;
  vec *sizes = term + size, *M = sizes + size, before = splat(INFINITE);
  mask stale = who;
  run_period(b, who, series); /* One interval gives every state its size. */
  for (int iteration = 0; any(who &= b->running); iteration++) {
    if (iteration == MAX_STEADY_ITERATIONS) {
      b->t = choose(who, series->start, b->t);
      return fail_lanes(b, who, NO_STEADY_STATE);
    }
    copy_lanes(who, x, b->x, size);
    run_period(b, who, series);
    copy_lanes(who, mapped, b->x, size);
    if (any(who & stale)) differentiate_period(b, who & stale, series, x, mapped, M);
    set_sizes(b, mapped, sizes);
    for (i64 j = 0; j < size; j++) change[j] = mapped[j] - x[j];
    /* A nonlinear model is trusted a little further ahead each time. */
    const int n_doublings = iteration > 5 ? MAX_DOUBLINGS : 5 + 4 * iteration;
    const mask complete = sum_series(b, who, M, n_doublings, sizes, change, term);
    const vec now = largest(b, change, sizes);
    transform(M, change, 1 + N_DIRECTIONS(&b->m), term);
    /* A step must not make an amount negative. Shortening all of it keeps conserved totals. */
    vec share = splat(1.);
    for (int i = 0; i < N; i++) {
      const mask matters = (mapped[i] > 1e-6 * sizes[i]) & (term[i] < 0);
      share = choose(matters, lesser(-0.9 * mapped[i] / term[i], share), share);
    }
    for (i64 j = 0; j < size; j++) {
      vec next = mapped[j] + share * term[j];
      if (j < N) next = choose((mapped[j] >= 0) & (next < 0), mapped[j], next);
      b->x[j] = choose(who, next, b->x[j]);
    }
    who &= ~(complete & (now <= STEADY_TOLERANCE(b)));
    stale = ~(now < 0.1 * before);
    before = now;
  }
}
#endif

/* Where the equations read the time, no two intervals are alike. So run the series itself, from the
 * start values and ever further back, until the start is forgotten. */
static void run_in(struct block *b, mask who, const struct series *series) {
  const i64 size = SIZE(b);
  vec *before = b->steady + size, *change = before + size, *sizes = change + size;
  vec *first = sizes + size;
  const mask constant = series->n_edges == 0;
  copy_lanes(who, first, b->x, size);
  for (double n = 4; any(who &= b->running); n *= 2) {
    b->t = choose(who, series->start, b->t);
    fail(b, who & (choose(constant, splat(0x1p30), splat(MAX_RUN_IN)) < n), NO_STEADY_STATE);
    copy_lanes(who, before, b->x, size);
    copy_lanes(who, b->x, first, size);
    /* A constant infusion covers the whole stretch as one interval. */
    for (double k = n; k > 0 && any(who & b->running & (~constant | (splat(k) == n))); k--) {
      struct series earlier = *series;
      earlier.period = choose(constant, splat(n), series->period);
      earlier.start -= choose(constant, splat(n), k * series->period);
      earlier.started -= keep(~constant, splat(k));
      earlier.ended -= keep(~constant, splat(k));
      run_period(b, who & (~constant | (splat(k) == n)), &earlier);
    }
    set_sizes(b, b->x, sizes);
    for (i64 j = 0; j < size; j++) change[j] = b->x[j] - before[j];
    if (n > 4) who &= ~(largest(b, change, sizes) <= 20 * STEADY_TOLERANCE(b));
  }
}

/* Each lane's last train is a steady-state dose. `adding` are the lanes with SS 2. */
static void enter_steady_state(struct block *b, mask who, mask adding) {
  forget_past(b, who & ~adding);
  struct series series = {.start = b->t, .period = splat(1.)};
  vec counts = splat(0.), *present = b->steady, clocks[CLOCK_SIZE * N_CLOCKS + 1];
  /* While the series runs, it is the only dosing that the equations know of. */
  for (int j = 0; j < CLOCK_SIZE * N_CLOCKS; j++) clocks[j] = CLOCKS(b)[j];
  if (N_CLOCKS) clear_lanes(who, CLOCKS(b), CLOCK_SIZE * N_CLOCKS);
  EACH_LANE(l, who) {
    struct train *train = last_train(b, l);
    b->lanes[l].first_train = b->lanes[l].n_trains - 1;
    if (train->interval) {
      /* Earlier doses of the series have negative numbers. Find the first yet to start or end. */
      const double lag = train->first - b->t[l], slack = TIE * (train->reach + train->duration);
      series.period[l] = train->interval;
      series.started[l] = __builtin_ceil(-(lag + slack) / train->interval);
      series.ended[l] = __builtin_ceil(-(lag + train->duration + slack) / train->interval);
      series.n_edges[l] = 1 + train->is_infusion;
      counts[l] = train->count;
    } else {
      series.started[l] = 1; /* A constant infusion runs throughout, and is over afterwards. */
    }
    train->count = INFINITE;
    set_gate(b, l, train->state, 1);
  }
  if (N_CLOCKS || N_GATES) update_constants(b);
  copy_lanes(who, present, b->x, SIZE(b));
  initial(&b->m, b->t, find_rest(b, who), b->scratch);
  copy_lanes(who, b->x, b->scratch, SIZE(b));
  if (READS_TIME) run_in(b, who, &series);
  else find_fixed_point(b, who, &series);

  for (i64 j = 0; j < SIZE(b); j++) b->x[j] += keep(adding, present[j]);
  EACH_LANE(l, who) {
    last_train(b, l)->count = counts[l];
    b->lanes[l].first_train = 0;
    if (!counts[l]) series.started[l] = 0;
  }
  if (N_CLOCKS) copy_lanes(who, CLOCKS(b), clocks, CLOCK_SIZE * N_CLOCKS);
  rewind_series(b, who & b->running, &series);
}
