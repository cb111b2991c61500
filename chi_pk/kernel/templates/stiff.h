/* ESDIRK5(4)7L[2]SA2 of Kennedy and Carpenter (2019): L-stable and stiffly accurate.
 *
 * Each stage solves with a sparse factorisation of I - h GAMMA J. That does not pivot, since lanes
 * could not agree on an order. A poor pivot stalls Newton's iteration, and the shorter step that
 * follows makes the diagonal dominant. Only the values need the iteration. A stage is linear in the
 * sensitivities, so with J at its own point one solution gives them. */

#define STAGES 7
#define ERROR_ORDER 5
#define GAMMA (23. / 125)
/* So that a tolerance gives about the accuracy that it gives in the explicit method. */
#define CAUTION 2
#define MAX_NEWTON_STEPS 8
/* Of the step's. Finding the sensitivities takes the values one iteration further. */
#define NEWTON_TOLERANCE (SENSITIVITIES ? 0.3 : 0.03)
#define METHOD_SPACE(b) X(extra, N_ENTRIES + 2 * N_NONZERO)
#define JACOBIAN(b) ((b)->extra + N_ENTRIES)        /* where the step starts */
#define LATER_JACOBIAN(b) (JACOBIAN(b) + N_NONZERO) /* at a stage */
#if N_ENTRIES <= 48
#define UNROLLED _Pragma("GCC unroll 48")
#else
#define UNROLLED
#endif

static const double NODES[] = {
    0,
    46. / 125,
    7121331996143. / 11335814405378,
    49. / 353,
    3706679970760. / 5295570149437,
    347. / 382,
    1,
};
static const double TABLEAU[STAGES][STAGES - 1] = {
    {0},
    {GAMMA},
    {791020047304. / 3561426431547, 791020047304. / 3561426431547},
    {-158159076358. / 11257294102345, -158159076358. / 11257294102345,
     -85517644447. / 5003708988389},
    {-1653327111580. / 4048416487981, -1653327111580. / 4048416487981,
     1514767744496. / 9099671765375, 14283835447591. / 12247432691556},
    {-4540011970825. / 8418487046959, -4540011970825. / 8418487046959,
     -1790937573418. / 7393406387169, 10819093665085. / 7266595846747,
     4109463131231. / 7386972500302},
    {-188593204321. / 4778616380481, -188593204321. / 4778616380481,
     2809310203510. / 10304234040467, 1021729336898. / 2364210264653, 870612361811. / 2470410392208,
     -1307970675534. / 8059683598661},
};
static const double ERROR_WEIGHTS[] = {
    -188593204321. / 4778616380481 + 582099335757. / 7214068459310,
    -188593204321. / 4778616380481 + 582099335757. / 7214068459310,
    2809310203510. / 10304234040467 - 615023338567. / 3362626566945,
    1021729336898. / 2364210264653 - 3192122436311. / 6174152374399,
    870612361811. / 2470410392208 - 6156034052041. / 14430468657929,
    -1307970675534. / 8059683598661 + 1011318518279. / 9693750372484,
    GAMMA - 1914490192573. / 13754262428401,
};
/* Each stage's first guess: the parabola through three earlier stages. */
static const double GUESS[STAGES][STAGES - 1] = {
    {0},
    {1},
    {-0.7071068, 1.7071068},
    {0.4851851, 0.7094295, -0.1946146},
    {0.103017, -0.5244127, 1.4213957},
    {0.4372326, -1.5497808, 0, 0, 2.1125482},
    {0, 0.1532516, 0, 0, -0.8369545, 1.6837029},
};

/* Returns the lanes in which an entry is infinite. It is left out, so the matrix only steers. */
OUT_OF_LINE mask find_jacobian(struct block *b, vec after, const vec *x, vec *restrict entries) {
  mask finite = ~NO_LANES;
  if (N_CLOCKS) *b->m.residue = b->unshown + after - ((b->t + after) - b->t);
  jacobian(&b->m, b->t + after, x, entries);
  if (N_CLOCKS) *b->m.residue = splat(0.);
  for (int e = 0; e < N_NONZERO; e++) {
    finite &= is_finite(entries[e]);
    entries[e] = keep(is_finite(entries[e]), entries[e]);
  }
  return ~finite;
}

/* After a step, or else after a jump. */
static void moved_on(struct block *b, mask who, int has_jumped) {
  if (has_jumped) find_jacobian(b, splat(0.), b->x, LATER_JACOBIAN(b));
  copy_lanes(who, JACOBIAN(b), LATER_JACOBIAN(b), N_NONZERO);
}

/* A matrix far steeper than the equations shrinks both Newton's corrections and the error estimate,
 * so a wrong step would pass. That happens on leaving a sharp bend, as of x / (1e-7 + x). */
static mask has_left_jacobian(struct block *b, vec h) {
  const vec *before = JACOBIAN(b), *after = LATER_JACOBIAN(b);
  mask has_left = NO_LANES;
  for (int i = 0; i < N; i++) {
    const int e = OWN_SLOPE[i];
    if (e < 0) continue;
    const mask has_moved = magnitude(b->trial[i] - b->x[i]) * b->weights[i] > 10;
    has_left |= has_moved & (magnitude(before[e]) > 30 * (magnitude(after[e]) + 1 / (GAMMA * h)));
  }
  return has_left;
}

/* Leaves L, U and the reciprocal pivots in b->extra. */
OUT_OF_LINE void factorise(struct block *b, vec h_gamma, const vec *restrict entries) {
  vec *restrict lu = b->extra, row[N];
  UNROLLED
  for (int r = 0; r < N; r++) {
    UNROLLED
    for (int e = ROW_START[r]; e < ROW_START[r + 1]; e++) {
      row[COLUMN[e]] = SOURCE[e] < 0 ? splat(0.) : -h_gamma * entries[SOURCE[e]];
#if SLIDING /* A state that a surface holds still must not pick up the others' corrections. */
      row[COLUMN[e]] = keep(~(is_sliding(b) & (b->k[ROW_ORDER[r]] == 0)), row[COLUMN[e]]);
#endif
    }
    row[ROW_ORDER[r]] += 1;
    UNROLLED
    for (int e = ROW_START[r]; e < DIAGONAL[r]; e++) {
      const int above = RANK[COLUMN[e]];
      const vec factor = row[COLUMN[e]] *= lu[DIAGONAL[above]];
      UNROLLED
      for (int f = DIAGONAL[above] + 1; f < ROW_START[above + 1]; f++)
        row[COLUMN[f]] -= factor * lu[f];
    }
    row[ROW_ORDER[r]] = 1 / row[ROW_ORDER[r]];
    UNROLLED
    for (int e = ROW_START[r]; e < ROW_START[r + 1]; e++) lu[e] = row[COLUMN[e]];
  }
}

OUT_OF_LINE void solve(const struct block *b, vec *restrict y) {
  const vec *restrict lu = b->extra;
  for (i64 d = 0; d <= N_DIRECTIONS(&b->m); d++, y += N) {
    UNROLLED
    for (int r = 0; r < N; r++) {
      vec sum = y[ROW_ORDER[r]];
      UNROLLED
      for (int e = ROW_START[r]; e < DIAGONAL[r]; e++) sum -= lu[e] * y[COLUMN[e]];
      y[ROW_ORDER[r]] = sum;
    }
    UNROLLED
    for (int r = N - 1; r >= 0; r--) {
      vec sum = y[ROW_ORDER[r]];
      UNROLLED
      for (int e = DIAGONAL[r] + 1; e < ROW_START[r + 1]; e++) sum -= lu[e] * y[COLUMN[e]];
      y[ROW_ORDER[r]] = sum * lu[DIAGONAL[r]];
    }
  }
}

/* Solves k = f(base + h GAMMA k), with the base in b->between, and leaves the point in b->trial.
 * Returns the lanes that converged. */
OUT_OF_LINE mask iterate(struct block *b, mask who, vec after, vec h_gamma, vec *restrict k) {
  vec *restrict change = b->scratch, *restrict point = b->trial, before = splat(0.);
  mask converged = NO_LANES;
  for (int iteration = 0;; iteration++) {
    EACH_ENTRY(b, j) point[j] = b->between[j] + h_gamma * k[j];
    if (HAS_ROOTS) drop_negligible(b, ~NO_LANES, point);
    if (!any(who) || iteration == MAX_NEWTON_STEPS) return converged;
    rates(b, after, point, change);
    EACH_ENTRY(b, j) change[j] -= k[j];
    solve(b, change);
    EACH_ENTRY(b, j) k[j] += keep(who, change[j]);
    if (!iteration) set_weights(b, who, point);
    const vec now = h_gamma * h_gamma * squared_norm(b, change);
    const vec left = now * lesser(4 * now / before, splat(1.)); /* by the rate of contraction */
    converged |= who & (left <= NEWTON_TOLERANCE * NEWTON_TOLERANCE);
    who &= ~converged & (now < INFINITE);
    before = now;
  }
}

/* After `iterate` on the values. Lanes whose Jacobian is not exact iterate on all layers. */
OUT_OF_LINE mask differentiate_stage(struct block *b, mask who, vec after, vec h_gamma, vec *k) {
  vec base[N], slopes[N], moved = splat(0.);
  mask inexact = find_jacobian(b, after, b->trial, LATER_JACOBIAN(b));
#if SLIDING
  inexact |= is_sliding(b);
#endif
  factorise(b, h_gamma, LATER_JACOBIAN(b));
  EACH_STATE(i) {
    base[i] = b->between[i], slopes[i] = k[i], b->between[i] = b->trial[i];
    if (HAS_ROOTS) inexact |= (b->trial[i] == 0) & (base[i] + h_gamma * k[i] < 0);
  }
  rates(b, after, b->between, k);
  EACH_STATE(i) k[i] -= slopes[i], b->between[i] = base[i];
  solve(b, k);
  EACH_STATE(i) {
    const vec change = h_gamma * k[i] * b->weights[i];
    moved += change * change;
    k[i] += slopes[i];
  }
  inexact = who & (inexact | ~(moved < 10));
  return any(inexact) ? (who & ~inexact) | iterate(b, inexact, after, h_gamma, k) : who;
}

/* Fills b->trial and the stages, and returns the squared error over its tolerance. */
static vec attempt_step(struct block *b, mask who, vec h) {
  const i64 size = SIZE(b), n_wrt = b->m.n_wrt;
  const vec h_gamma = GAMMA * h;
  factorise(b, h_gamma, JACOBIAN(b));
  _Pragma("GCC unroll 8")
  for (int s = 1; s < STAGES; s++) {
    vec *k = b->k + s * size;
    combine(b->x, h, TABLEAU[s], s, b->k, size, b->between);
    EACH_OF(i, N) k[i] = stage_sum(GUESS[s], s, b->k, size, i);
    b->m.n_wrt = 0;
    who = iterate(b, who, NODES[s] * h, h_gamma, k);
    b->m.n_wrt = n_wrt;
    if (SENSITIVITIES) who = differentiate_stage(b, who, NODES[s] * h, h_gamma, k);
  }
  if (SENSITIVITIES) {
    EACH_ENTRY(b, j) b->trial[j] = b->between[j] + h_gamma * b->k[(STAGES - 1) * size + j];
    if (HAS_ROOTS) drop_negligible(b, ~NO_LANES, b->trial);
  } else {
    find_jacobian(b, h, b->trial, LATER_JACOBIAN(b));
  }
  EACH_OF(j, size) b->scratch[j] = h * stage_sum(ERROR_WEIGHTS, STAGES, b->k, size, j);
  solve(b, b->scratch); /* The embedded method damps stiff modes less, so filter its estimate. */
  set_weights(b, who, b->trial);
  who &= ~has_left_jacobian(b, h);
  return choose(who, CAUTION * CAUTION * squared_norm(b, b->scratch), splat(1e4));
}

static void prepare_interpolation(struct block *b, vec h) {}
static mask looks_stiff(const struct block *b, vec h) { return NO_LANES; }
