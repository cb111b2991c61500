/* Writing the outputs at sample times. */

INLINE void find_next_sample(struct block *b, int l) {
  struct lane *lane = &b->lanes[l];
  i64 r = lane->record;
  while (r < lane->limit && b->job->evid[r] != SAMPLE) r++;
  lane->record = r;
  b->due[l] = r < lane->limit ? b->job->time[r] : INFINITE;
}

/* x holds the states at the time that is due, interpolated within a step h or else with h = 0.
 * A row ends with its last sample. */
OUT_OF_LINE void write_sample(struct block *b, mask who, const vec *x, vec h) {
  note_sample(b, who, x, h);
  outputs(&b->m, b->due, x, b->results);
  const vec *y = by_parameters(b, b->results, N_OUTPUTS);
  vec states = splat(0.);
  EACH_STATE(i) states += 0 * x[i];
  fail(b, who & (states != 0), NOT_FINITE);
  const int n_kept = b->job->all_outputs ? N_OUTPUTS : 1;
  EACH_LANE(l, who & b->running) {
    struct lane *lane = &b->lanes[l];
    const i64 first = N_OUTPUTS == 1 || b->job->all_outputs ? 0 : *lane->output++;
    int undefined = 0;
    for (int o = 0; o < n_kept; o++) EACH_RESULT_LAYER(b, d) {
        double value = y[d * N_OUTPUTS + first + o][l];
        lane->result[d * b->layer_stride + o * b->output_stride] = value;
        undefined |= value != value;
      }
    if (undefined) {
      b->t[l] = b->due[l];
      fail_lane(b, l, UNDEFINED_OUTPUT);
    }
    if (!--lane->samples_left) b->running[l] = 0;
    lane->result++;
    lane->record++;
    find_next_sample(b, l);
  }
}
