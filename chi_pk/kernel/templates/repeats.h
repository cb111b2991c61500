/* Passing many repeats of a bolus at once, in a linear system. With J the jump that each makes and
 * E the decay over an interval, n more of them take x to E^n x + (1 + E + ... + E^(n - 1)) J. */

#define FEWEST_REPEATS 3

/* The repeats after the lane's edge that come before its next record, if nothing else happens. */
INLINE double count_repeats(const struct block *b, int l) {
  const struct train *train = train_at(b, l, 0);
  if (b->lanes[l].n_trains > 1 || train->is_infusion || b->lanes[l].action != TAKE_EDGE) return 0;
  const double room = (b->job->time[b->lanes[l].record] - b->t[l]) / train->interval;
  const double left = train->count - train->started - 1;
  return room - 1e-3 < left ? __builtin_floor(room - 1e-3) : left;
}

/* The sum of the powers of E is the ratio of the integrals over n intervals and over one. */
static mask repeat_by_modes(struct block *b, vec n, vec interval, const vec *jump) {
  struct spectrum E, one, sum;
  find_decay(b, interval, &E);
  find_integral(b, interval, &E, &one);
  find_decay(b, n * interval, &E);
  find_integral(b, n * interval, &E, &sum);
  for (int i = 0; i < N; i++) sum.values[i] /= one.values[i];
  for (int e = 0; N_DIRECTIONS(&b->m) && e < N * N; e++)
    sum.differences[e] =
        (sum.differences[e] - sum.values[e / N] * one.differences[e]) / one.values[e % N];
  return apply_functions(b, &E, b->x, &sum, jump);
}

/* Each of these lanes passes its own lane->edge, and maybe repeats of it. */
OUT_OF_LINE void pass_repeats(struct block *b, mask who) {
  vec n = splat(0.), interval = splat(1.), *jump = b->work;
  EACH_LANE(l, who) n[l] = count_repeats(b, l), interval[l] = train_at(b, l, 0)->interval;
  mask many = n >= FEWEST_REPEATS;
  if (!any(many)) return pass_edges(b, who);
  copy_lanes(many, jump, b->x, SIZE(b));
  clear_lanes(many, b->x, SIZE(b));
  pass_edges(b, who);
  prepare(b);
  mask is_unforced = many;
  for (i64 j = 0; j < SIZE(b); j++) {
    const vec before = keep(many, jump[j]);
    jump[j] = b->x[j];
    b->x[j] += before;
    is_unforced &= b->forcing[j] == 0;
  }
  if (!any(many = is_unforced & b->has_modes)) return;
  EACH_LANE(l, many & ~adopt(b, many, repeat_by_modes(b, n, interval, jump), b->x)) {
    struct train *train = train_at(b, l, 0);
    train->started += n[l];
    b->t[l] = train->first + (train->started - 1) * train->interval;
  }
}
