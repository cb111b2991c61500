/* Multilayer perceptrons. `units` holds the inputs, then each layer's values. `slopes` is laid out
 * alike, and holds derivatives by the inputs and by each unit's weighted sum. A unit's weights lie
 * together, with its bias last. */

enum activation { TANH, SOFTPLUS, RELU };

struct network {
  int first_weight, n_weights, n_units, n_layers;
  enum activation activation;
  int bias;
  const int *sizes; /* of the inputs, then of each layer */
};

#define SOFTPLUS_SHIFT(net) ((net).bias ? 0 : LN2_HIGH + LN2_LOW)

INLINE vec activated(struct network net, vec a) {
  if (net.activation == TANH) return fast_tanh(a);
  const vec positive = strict_max(a, splat(0.));
  if (net.activation == RELU) return positive;
  return positive + fast_log(1 + fast_exp(-magnitude(a))) - SOFTPLUS_SHIFT(net);
}

/* The activation's slope, from its value. */
INLINE vec activation_slope(struct network net, vec y) {
  if (net.activation == TANH) return 1 - y * y;
  return net.activation == RELU ? truth(y > 0) : 1 - fast_exp(-y - SOFTPLUS_SHIFT(net));
}

INLINE void run_network(struct network net, const struct model *m, vec *restrict units) {
  const vec *restrict w = m->parameters + net.first_weight;
  _Pragma("GCC unroll 4")
  for (int layer = 1; layer <= net.n_layers; layer++) {
    const int n_in = net.sizes[layer - 1], n_out = net.sizes[layer];
    vec *out = units + n_in;
    for (int j = 0; j < n_out; j++, w += n_in + net.bias) {
      vec sum = net.bias ? w[n_in] : splat(0.);
      _Pragma("GCC unroll 8")
      for (int i = 0; i < n_in; i++) sum += w[i] * units[i];
      out[j] = sum;
    }
    if (layer < net.n_layers)
      for (int j = 0; j < n_out; j++) out[j] = activated(net, out[j]);
    units = out;
  }
}

/* Fills `slopes` backward from the outputs'. With `learn`, adds the weights' to m->gradient. */
INLINE void pull_network(struct network net, const struct model *m, const vec *restrict units,
                         vec *restrict slopes, int learn) {
  const vec *restrict w = m->parameters + net.first_weight + net.n_weights;
  vec *restrict gradient = learn ? m->gradient + net.first_weight + net.n_weights : 0;
  const vec *above = slopes + net.n_units - net.sizes[net.n_layers];
  _Pragma("GCC unroll 4")
  for (int layer = net.n_layers; layer > 0; layer--) {
    const int n_in = net.sizes[layer - 1], n_out = net.sizes[layer], stride = n_in + net.bias;
    const i64 at = above - slopes - n_in;
    w -= n_out * stride;
    for (int i = 0; i < n_in; i++) {
      vec sum = splat(0.);
      _Pragma("GCC unroll 8")
      for (int j = 0; j < n_out; j++) sum += w[j * stride + i] * above[j];
      slopes[at + i] = layer > 1 ? sum * activation_slope(net, units[at + i]) : sum;
    }
    if (learn) {
      gradient -= n_out * stride;
      for (int j = 0; j < n_out; j++) {
        const vec slope = above[j];
        vec *row = gradient + j * stride;
        _Pragma("GCC unroll 8")
        for (int i = 0; i < n_in; i++) row[i] += keep(m->active, slope * units[at + i]);
        if (net.bias) row[n_in] += keep(m->active, slope);
      }
    }
    above = slopes + at;
  }
}

/* The derivative by one parameter of the output that `slopes` was pulled back from. */
INLINE vec weight_slope(struct network net, i64 parameter, const vec *units, const vec *slopes) {
  int w = parameter - net.first_weight;
  for (int layer = 1, at = 0; w >= 0 && layer <= net.n_layers; at += net.sizes[layer++ - 1]) {
    const int n_in = net.sizes[layer - 1], stride = n_in + net.bias;
    if (w < stride * net.sizes[layer])
      return slopes[at + n_in + w / stride] *
             (w % stride < n_in ? units[at + w % stride] : splat(1.));
    w -= stride * net.sizes[layer];
  }
  return splat(0.);
}

/* One copy of the loops for each network, with its sizes known. */
#define NETWORK(k, ...)                                                                       \
  static const struct network NETWORK_##k = {__VA_ARGS__, SIZES_##k};                         \
  OUT_OF_LINE void network_##k(const struct model *m, vec *restrict units) {                  \
    run_network(NETWORK_##k, m, units);                                                       \
  }                                                                                           \
  OUT_OF_LINE void pull_##k(const struct model *m, const vec *units, vec *restrict slopes) {  \
    pull_network(NETWORK_##k, m, units, slopes, 0);                                           \
  }                                                                                           \
  OUT_OF_LINE void learn_##k(const struct model *m, const vec *units, vec *restrict slopes) { \
    pull_network(NETWORK_##k, m, units, slopes, 1);                                           \
  }
