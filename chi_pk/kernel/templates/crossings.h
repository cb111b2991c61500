/* Finding the first time within a step at which a switch changes. */

struct crossing {
  mask found;
  vec t, theta;  /* the first time with the new value, and its share of the step */
  vec roughness; /* above 1: the step is too long to be sure that no crossing was missed */
};

/* Looks at the quarters of the step, then bisects down to neighbouring floating-point times. */
static struct crossing find_crossing(struct block *b, mask who, vec h, vec end) {
  const vec *last_slope = b->k + (STAGES - 1) * SIZE(b);
  struct crossing first = {NO_LANES, end, splat(1.), splat(0.)};
  vec before = b->t, levels[3][2 * N_CURVED + 1];
  curved_levels(&b->m, b->t, b->x, levels[0]);
  for (int quarter = 1; quarter <= 4; quarter++) {
    const vec theta = splat(0.25 * quarter), t = quarter == 4 ? end : lesser(b->t + theta * h, end);
    interpolate(b, theta, h, last_slope, N);
    const mask here = who & ~first.found & switches_differ(b, t, b->between);
    first.t = choose(here, t, first.t);
    first.theta = choose(here, theta, first.theta);
    first.found |= here;
    before = choose(first.found, before, t);

    /* The states' error control knows nothing of a condition such as sin(t) > 0.9. So a level that
     * is not linear in the states must bend little, compared with its distance from the threshold.
     */
    vec *now = levels[quarter % 3], *last = levels[(quarter + 2) % 3],
        *older = levels[(quarter + 1) % 3];
    curved_levels(&b->m, t, b->between, now);
    for (int k = 0; quarter > 1 && k < 2 * N_CURVED; k += 2) {
      const vec bend = magnitude(now[k] - 2 * last[k] + older[k]);
      const vec room =
          0.2 * magnitude(last[k + 1]) + keep(first.found, 0.2 * magnitude(now[k] - older[k]));
      first.roughness = greater(keep(room > 0, bend / room), first.roughness);
    }
  }
  for (int halving = 0; halving < 64; halving++) {
    const vec t = 0.5 * (before + first.t), theta = (t - b->t) / h;
    const mask open = first.found & (before < t) & (t < first.t);
    if (!any(open)) break;
    interpolate(b, theta, h, last_slope, N);
    const mask here = open & switches_differ(b, t, b->between);
    first.t = choose(here, t, first.t);
    first.theta = choose(here, theta, first.theta);
    before = choose(open & ~here, t, before);
  }
  return first;
}

/* These lanes stand just past a crossing. Its time moves with the parameters so as to keep the
 * level at its threshold. */
static void pass_crossing(struct block *b, mask who) {
#if SENSITIVITIES || REVERSE
  vec now[N_SWITCHES], speeds[N_SWITCHES], *levels = b->results;
  mask unexplained = who;
  switch_values(&b->m, b->t, b->x, now);
  switch_speeds(&b->m, b->t, b->x, speeds);
  if (SENSITIVITIES) switch_levels(&b->m, b->t, b->x, levels);
  note_jump(b, CROSSING, who);
  for (int k = 0; k < N_SWITCHES; k++) {
    const mask cause = unexplained & (now[k] != b->m.switches[k]) & (magnitude(speeds[k]) > 0);
    const vec by_level = keep(cause, -1 / speeds[k]);
    EACH_DIRECTION(&b->m, d) b->m.delay[d] += guarded_mul(by_level, levels[d * N_SWITCHES + k]);
    if (noted_jump(b)) noted_jump(b)->seeds[k] = by_level;
    unexplained &= ~cause;
  }
#endif
  if (SENSITIVITIES) slide(b, 1);
  settle(b, who);
  if (SENSITIVITIES) slide(b, -1);
  note_jump_passed(b);
}
