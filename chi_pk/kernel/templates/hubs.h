/* Fewer directions, by the chain rule. Many parameters act through a few hubs (symbolic/hubs.py),
 * and a link is the slope of a hub by a parameter. Where that saves directions, the solver is
 * chained: it carries sensitivities by the hubs, and each sample turns them into the parameters'.
 *
 * Links change with the covariates, as on a new occasion. The states' sensitivities by the
 * parameters are then set aside as the past, and those by the hubs start again from 0. N further
 * directions follow how the states of that moment act on later ones. So the number of directions
 * does not grow with the occasions. */

#define HUB_SPACE(b)             \
  X(m.hubs, WIDTH(b, N_HUBS))    \
  X(links, 2 * N_LINKS + N_HUBS) \
  X(past, SIZE(b))               \
  X(by_parameters, WIDTH(b, N + N_OUTPUTS))

/* Finds the links that the call needs. Returns whether chaining saves directions. */
static int choose_links(struct block *b) {
  i64 directions[N_HUBS] = {0};
  for (int e = 0; e < N_LINKS; e++)
    for (i64 d = 1; d <= b->call->n_wrt; d++) {
      if (b->call->wrt[d - 1] != LINK_PARAMETER[e]) continue;
      i64 *own = &directions[LINK_HUB[e]];
      if (!*own) *own = ++b->n_hubs;
      b->used[b->n_used++] = (struct link){e, *own, d};
    }
  return b->n_hubs + (b->job->covariates_vary ? N : 0) < b->call->n_wrt;
}

/* The layers of n quantities by the parameters, from those that are carried. */
OUT_OF_LINE const vec *by_parameters(const struct block *b, const vec *restrict layers, int n) {
  if (!b->is_chained) return layers;
  vec *restrict out = b->by_parameters;
  const i64 size = (1 + b->call->n_wrt) * n;
  __builtin_memset(out, 0, size * sizeof(vec));
  for (int i = 0; i < n; i++) {
    out[i] = layers[i];
    for (const struct link *link = b->used; link < b->used + b->n_used; link++)
      out[link->layer * n + i] += guarded_mul(b->links[link->index], layers[link->hub * n + i]);
    for (i64 d = b->n_hubs + 1, k = 0; d <= b->m.n_wrt; d++, k++)
      for (i64 p = 1; p <= b->call->n_wrt; p++)
        out[p * n + i] += guarded_mul(layers[d * n + i], b->past[p * N + k]);
  }
  return out;
}

static void set_past_aside(struct block *b, mask who) {
  const i64 first = (1 + b->n_hubs) * N;
  copy_lanes(who, b->past, by_parameters(b, b->x, N), (1 + b->call->n_wrt) * N);
  if (b->m.n_wrt == b->n_hubs) {
    for (int k = 0; k < N; k++) b->parameter_sizes[++b->m.n_wrt] = splat(1.);
    clear_lanes(~NO_LANES, b->x + first, N * N);
    clear_lanes(~NO_LANES, b->m.inputs + first, N * N);
  }
  clear_lanes(who, b->x + N, SIZE(b) - N);
  for (int k = 0; k < N; k++) {
    vec size = splat(0.), *own = &b->parameter_sizes[1 + b->n_hubs + k];
    for (i64 p = 1; p <= b->call->n_wrt; p++)
      size += magnitude(b->past[p * N + k]) * parameter_size(b, p);
    b->x[first + k * N + k] += truth(who & (size != 0));
    *own = choose(who, 1 / (size + magnitude(b->x[k]) + 1e-150), *own);
  }
  b->has_past |= who;
}

/* The states of these lanes are about to be replaced. */
static void forget_past(struct block *b, mask who) {
  b->has_past &= ~who;
  if (!b->is_chained || b->m.n_wrt == b->n_hubs || any(b->has_past & b->running)) return;
  b->m.n_wrt = b->n_hubs;
  constants_changed(b);
}

static int has_pending_slope(const struct block *b, int l, i64 d);

/* At the start, or after the covariates have changed in lanes of which some keep their states. The
 * caller updates the constants. */
OUT_OF_LINE void update_hubs(struct block *b, mask continuing) {
  vec *found = b->links + N_LINKS, *hubs = b->m.hubs, sizes[1 + N_HUBS] = {0};
  const struct link *end = b->used + b->n_used;
  find_hubs(&b->m, found);
  mask changed = NO_LANES;
  for (const struct link *link = b->used; b->is_chained && link < end; link++) {
    const mask differs = continuing & (found[link->index] != b->links[link->index]);
    changed |= differs;
    /* A dose that is under way has its slopes by the hub as it was. So start over, unchained. */
    if (N_MODIFIED)
      EACH_LANE(l, differs)
        if (has_pending_slope(b, l, link->hub)) fail_lane(b, l, NOT_FINITE);
  }
  if (any(changed)) set_past_aside(b, changed);
  __builtin_memcpy(b->links, found, N_LINKS * sizeof(vec));
  __builtin_memcpy(hubs, found + N_LINKS, N_HUBS * sizeof(vec));
  __builtin_memset(hubs + N_HUBS, 0, b->m.n_wrt * N_HUBS * sizeof(vec));
  for (const struct link *link = b->used; link < end; link++) {
    const vec slope = found[link->index];
    if (b->is_chained) hubs[link->hub * N_HUBS + LINK_HUB[link->index]] = splat(1.);
    else hubs[link->layer * N_HUBS + LINK_HUB[link->index]] = slope;
    sizes[link->hub] += magnitude(slope) * parameter_size(b, link->layer);
  }
  for (i64 d = 1; b->is_chained && d <= b->n_hubs; d++)
    b->parameter_sizes[d] = 1 / (sizes[d] + 1e-150);
}
