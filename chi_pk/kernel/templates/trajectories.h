/* One block of leapfrog steps for each chain of NUTS. sampling/trajectories.py says why.
 *
 * Positions y are whitened by the metric. v is the displacement from one point to the next, which
 * stands for the momentum half way. An edge of a stretch of trajectory is that half-way position,
 * followed by the v that points outwards. */

#include "target.h"

#define DIVERGENT_ENERGY 1000
/* Each trajectory scales the step size by up to this share, so that no orbit resonates with it. */
#define JITTER 0.1
/* The ends of a block that has gone full circle move apart again, which hides its U-turn. It shows
 * in the squared ratio of the distance between the ends to the length of the path. */
#define COILED 0.1
#define SHORT_STEP 0.38 /* of the tuned one: two blocks of such steps make a U-turn */
/* In standard deviations: the gradient's length at which short steps have even odds, and a watched
 * coordinate beyond which steepness counts for more. */
#define STEEP 4.5
#define FAR 2.5

enum { LOG_DENSITY, ENERGY, POSITION }; /* a point, whose gradient follows its position */

struct chain {
  double n_blocks; /* of the trajectory so far */
  double step, is_short, start_energy, weight, subtree_weight, depth;
  double turn, path; /* A first block runs forwards for `turn` points, and then backwards. */
  double arrays[];
};

struct sampler {
  const i64 *rows, *columns; /* of the metric's entries */
  const double *entries;
  const i64 *watched; /* as in StepSizeMixture */
  const double *centre, *sd;
  const double *step_sizes;            /* for the trajectories that start */
  double *chains;                      /* (n_chains, width) */
  double *slots;                       /* (n_chains, size) points */
  double *work;                        /* (2, n, 8), and then a weight for each slot */
  double *points, *values, *gradients; /* what the density reads and writes */
  double *acceptance;                  /* the mean of each chain's latest block */
  double *draws, *records;             /* (n_chains, n_draws, n or 7) */
  i64 *counts;
  double (*uniform)(void *);
  void *generator;
  int (*callback)(i64 n_rows); /* the density in Python; not 0 if it raised */
  i64 n_chains, n, width, size, max_doublings, n_draws, n_entries, n_watched;
  double length, length_sd;
};

#define N (s->n)
#define POINT (POSITION + 2 * N)
#define CHAIN(k) ((struct chain *)(s->chains + (k) * s->width))
#define SLOT(k, j) (s->slots + ((k) * s->size + (j)) * POINT)
#define DRAW(c) ((c)->arrays)
#define SUBTREE_DRAW(c) (DRAW(c) + POINT)
#define OUTER(c) (DRAW(c) + 2 * POINT)
#define INNER(c) (OUTER(c) + 2 * N)
/* Edge 0 is the tree's far end. The others open the subtrees that are not yet complete. */
#define EDGE(c, e) (OUTER(c) + 2 * N * (2 + (e)))
#define EACH(i, n) for (i64 i = 0, i##_end = n; i < i##_end; i++)
#define EACH_CHAIN(k)  \
  EACH(k, s->n_chains) \
    if (s->counts[k] < s->n_draws)
#define COPY(to, from, n) __builtin_memcpy(to, from, (n) * sizeof(double))
#define UNIFORM s->uniform(s->generator)
#define HELPER static __attribute__((noinline))

HELPER double dot(const double *a, const double *b, i64 n) {
  double sum = 0;
  EACH(i, n) sum += a[i] * b[i];
  return sum;
}

HELPER void swap(double *a, double *b, i64 n) {
  EACH(i, n) {
    const double held = a[i];
    a[i] = b[i], b[i] = held;
  }
}

HELPER void add(double *to, double factor, const double *from, i64 n) {
  EACH(i, n) to[i] += factor * from[i];
}

/* Multiplies rows by the metric's matrix, or by its transpose, eight at a time. */
HELPER void multiply(const struct sampler *s, double *x, i64 n_rows, const i64 *from,
                     const i64 *to) {
  typedef double eight __attribute__((vector_size(64), aligned(8), may_alias));
  double *given = s->work, *sums = given + 8 * N;
  for (; n_rows > 0; n_rows -= 8, x += 8 * N) {
    __builtin_memset(given, 0, 16 * N * sizeof(double));
    EACH(l, n_rows < 8 ? n_rows : 8)
      EACH(i, N) given[8 * i + l] = x[l * N + i];
    EACH(e, s->n_entries) ((eight *)sums)[to[e]] += s->entries[e] * ((eight *)given)[from[e]];
    EACH(l, n_rows < 8 ? n_rows : 8)
      EACH(i, N) x[l * N + i] = sums[8 * i + l];
  }
}

/* The probability that a trajectory from this point takes short steps. */
HELPER double short_share(const struct sampler *s, const double *point) {
  const double *y = point + POSITION;
  double distance = FAR;
  EACH(i, s->n_watched) {
    const double own = __builtin_fabs(y[s->watched[i]] - s->centre[i]) / s->sd[i];
    distance = own > distance ? own : distance;
  }
  const double excess = (__builtin_sqrt(dot(y + N, y + N, N)) - s->length) / s->length_sd;
  return 0.0005 + 0.999 / (1 + __builtin_exp(2 * (STEEP - excess * distance / FAR)));
}

/* Whether going on at either of two edges would bring them closer together. */
HELPER int has_turned(const struct sampler *s, const double *a, const double *b) {
  double at_a = 0, at_b = 0;
  EACH(i, N) at_a += (b[i] - a[i]) * a[N + i], at_b += (b[i] - a[i]) * b[N + i];
  return at_b < 0 || at_a > 0;
}

/* Of each entry of v. */
static double variance(const struct chain *c) {
  const double squared = c->step * c->step;
  return squared * (squared < 2 ? 1 - 0.25 * squared : 0.5);
}

/* Makes the outer edge the block's first point, with the displacement that led to it. */
HELPER void open_block(const struct sampler *s, i64 k) {
  struct chain *c = CHAIN(k);
  double *y = OUTER(c), *v = y + N;
  c->turn = c->path = 0;
  if (c->n_blocks) {
    add(y, 0.5, v, N);
  } else {
    c->is_short = UNIFORM < short_share(s, DRAW(c));
    c->step = s->step_sizes[k] * (c->is_short ? SHORT_STEP : 1) * (1 + JITTER * (2 * UNIFORM - 1));
    c->turn = 1 + (i64)(UNIFORM * s->size);
    for (i64 i = 0; i < N;) { /* Marsaglia's polar method */
      const double a = 2 * UNIFORM - 1, b = 2 * UNIFORM - 1, r = a * a + b * b;
      if (r >= 1 || r == 0) continue;
      const double scale = __builtin_sqrt(-2 * variance(c) * __builtin_log(r) / r);
      v[i++] = scale * a;
      if (i < N) v[i++] = scale * b;
    }
    COPY(SLOT(k, 0), DRAW(c), POINT);
    COPY(y, DRAW(c) + POSITION, N);
    add(v, -0.5 * c->step * c->step, DRAW(c) + POSITION + N, N);
  }
  EACH(i, N) INNER(c)[i] = y[i] - v[i], INNER(c)[N + i] = -v[i];
}

/* Fills slot j, but for the starts of trajectories, which are known. Not 0 if Python raised. */
HELPER int evaluate(const struct sampler *s, i64 j, density *compiled, const void *model) {
  i64 n_rows = 0;
  EACH_CHAIN(k)
    if (j || CHAIN(k)->n_blocks) COPY(s->points + N * n_rows++, OUTER(CHAIN(k)), N);
  if (!n_rows) return 0;
  multiply(s, s->points, n_rows, s->rows, s->columns);
  const i64 n_failed = compiled ? compiled(model, n_rows, s->points, s->values, s->gradients) : 1;
  if (n_failed < 0 || (n_failed && s->callback(n_rows))) return 1;
  multiply(s, s->gradients, n_rows, s->columns, s->rows);
  n_rows = 0;
  EACH_CHAIN(k)
    if (j || CHAIN(k)->n_blocks) {
      double *point = SLOT(k, j);
      point[LOG_DENSITY] = s->values[n_rows];
      COPY(point + POSITION, OUTER(CHAIN(k)), N);
      COPY(point + POSITION + N, s->gradients + N * n_rows++, N);
    }
  return 0;
}

HELPER void leapfrog(const struct sampler *s, i64 k, i64 j) {
  struct chain *c = CHAIN(k);
  double *point = SLOT(k, j), *y = OUTER(c), *v = y + N, speed = 0;
  const double *force = point + POSITION + N, half = 0.5 * c->step * c->step;
  EACH(i, N) {
    const double momentum = v[i] + half * force[i];
    speed += momentum * momentum;
    y[i] += v[i] = momentum + half * force[i];
  }
  point[ENERGY] = 0.5 * speed / variance(c) - point[LOG_DENSITY];
  c->path += speed;
  if (j + 1 == c->turn) swap(y, INNER(c), 2 * N);
}

/* One point of the block, by weight. A first block offers the point half of its total weight round
 * the ring of its orbit from the start: that map preserves the weights too, and goes further. */
HELPER i64 offered(const struct sampler *s, i64 turn, const double *weights, double total) {
  double level = turn ? UNIFORM * weights[0] + 0.5 * total : UNIFORM * total;
  level -= level >= total ? total : 0;
  i64 chosen = 0;
  for (i64 i = 0; i < s->size && level >= 0; i++) {
    const i64 j = i < turn ? i : s->size - 1 + turn - i;
    if (weights[j] > 0) chosen = j, level -= weights[j];
  }
  return chosen;
}

/* Adds a later block to its subtree, and returns whether the trajectory has ended. The number of
 * blocks before it tells, in binary, which subtrees it closes: each 1 is a complete left half
 * whose edge is kept, and each trailing 1 a subtree that ends here. */
HELPER int grow(const struct sampler *s, struct chain *c, const double *offer, double weight) {
  const i64 before = c->n_blocks - 1, opens = __builtin_popcountll(before);
  const i64 closes = opens - __builtin_ctzll(~before);
  if (UNIFORM * (c->subtree_weight += weight) <= weight) COPY(SUBTREE_DRAW(c), offer, POINT);
  COPY(EDGE(c, opens), INNER(c), 2 * N);
  for (i64 e = closes ? closes : 1; e < opens; e++)
    if (has_turned(s, EDGE(c, e), OUTER(c))) return 1;
  if (closes) return 0;
  if (UNIFORM * c->weight < c->subtree_weight) COPY(DRAW(c), SUBTREE_DRAW(c), POINT);
  c->weight += c->subtree_weight, c->depth++;
  return has_turned(s, EDGE(c, 0), OUTER(c));
}

HELPER void close_block(const struct sampler *s, i64 k) {
  struct chain *c = CHAIN(k);
  const int is_first = !c->n_blocks++;
  double *inner = INNER(c), *outer = OUTER(c), *weights = s->work + 16 * N;
  double total = 0, accepted = -is_first, span = 0;
  int diverged = 0;
  if (is_first) c->start_energy = SLOT(k, 0)[ENERGY];
  EACH(j, s->size) {
    const double gain = c->start_energy - SLOT(k, j)[ENERGY], share = short_share(s, SLOT(k, j));
    /* The cap acts only far from equilibrium. */
    double weight = gain > -DIVERGENT_ENERGY ? __builtin_exp(gain < 300 ? gain : 300) : 0;
    diverged |= !(gain > -DIVERGENT_ENERGY);
    accepted += weight < 1 ? weight : 1;
    weight *= c->is_short ? share : 1 - share;
    total += weights[j] = weight > 0 ? weight : 0;
  }
  s->acceptance[k] = accepted / (s->size - is_first);
  const double *offer = SLOT(k, offered(s, c->turn, weights, total));
  add(inner, -0.5, inner + N, N), add(outer, -0.5, outer + N, N);
  EACH(i, N) span += (outer[i] - inner[i]) * (outer[i] - inner[i]);

  /* A subtree that diverges or turns within itself is dropped whole. */
  int has_ended = diverged || span < COILED * s->size * c->path || has_turned(s, inner, outer);
  if (is_first) {
    COPY(DRAW(c), offer, POINT), COPY(EDGE(c, 0), inner, 2 * N);
    c->weight = total, c->depth = 0;
  } else if (!has_ended) {
    has_ended = grow(s, c, offer, total);
  }
  if (has_ended || c->depth == s->max_doublings) {
    const double record[] = {DRAW(c)[LOG_DENSITY], DRAW(c)[ENERGY], diverged,
                             c->n_blocks,          c->depth,        c->step,
                             s->acceptance[k]};
    c->n_blocks = 0;
    const i64 place = k * s->n_draws + s->counts[k]++;
    COPY(s->draws + place * N, DRAW(c) + POSITION, N), COPY(s->records + place * 7, record, 7);
  } else if (c->n_blocks == 1 << (int)c->depth) { /* The next subtree grows on either side. */
    c->subtree_weight = 0;
    if (UNIFORM < 0.5) swap(outer, EDGE(c, 0), 2 * N);
  }
}

/* Returns the number of draws that all chains have, or -1 if Python raised. */
EXPORT i64 advance(const struct sampler *s, density *compiled, const void *model) {
  i64 least = s->n_draws;
  EACH_CHAIN(k) open_block(s, k);
  EACH(j, s->size) {
    if (evaluate(s, j, compiled, model)) return -1;
    EACH_CHAIN(k) leapfrog(s, k, j);
  }
  EACH_CHAIN(k) {
    close_block(s, k);
    least = s->counts[k] < least ? s->counts[k] : least;
  }
  return least;
}
