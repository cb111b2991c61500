/* Elementary functions: exact_* call the C library lane by lane, and fast_* are vector forms. */

#define BY_LANE(name, formula, ...)                 \
  OUT_OF_LINE vec exact_##name(__VA_ARGS__) {       \
    for (int l = 0; l < LANES; l++) a[l] = formula; \
    return a;                                       \
  }
#define FROM_LIBRARY(name) BY_LANE(name, __builtin_##name(a[l]), vec a)
#if LANES == 4 && defined(__AVX__) && !defined(__clang__)
INLINE vec exact_sqrt(vec a) { return __builtin_ia32_sqrtpd256(a); }
#else
FROM_LIBRARY(sqrt)
#endif
FROM_LIBRARY(floor)
FROM_LIBRARY(exp)
FROM_LIBRARY(log)
FROM_LIBRARY(log10)
FROM_LIBRARY(sin)
FROM_LIBRARY(cos)
FROM_LIBRARY(tan)
FROM_LIBRARY(tanh)
FROM_LIBRARY(asin)
FROM_LIBRARY(acos)
FROM_LIBRARY(atan)
FROM_LIBRARY(erf)
FROM_LIBRARY(lgamma)
BY_LANE(phi, 0.5 * __builtin_erfc(-0x1.6a09e667f3bcdp-1 * a[l]), vec a)
BY_LANE(pow, __builtin_pow(a[l], b[l]), vec a, vec b)
BY_LANE(expit, 1 / (1 + __builtin_exp(-a[l])), vec a)

#define PI 0x1.921fb54442d18p1

/* These two reflect a negative argument, recur up to 16, and end with Stirling's series. */
OUT_OF_LINE double digamma(double x) {
  if (x < 0) return digamma(1 - x) - PI / __builtin_tan(PI * x);
  double sum = 0;
  for (; x < 16; x++) sum -= 1 / x;
  const double z = 1 / (x * x);
  const double tail = 1. / 12 - z * (1. / 120 - z * (1. / 252 - z * (1. / 240 - z / 132)));
  return sum + __builtin_log(x) - 0.5 / x - z * tail;
}

OUT_OF_LINE double trigamma(double x) {
  if (x < 0) return __builtin_pow(PI / __builtin_sin(PI * x), 2) - trigamma(1 - x);
  double sum = 0;
  for (; x < 16; x++) sum += 1 / (x * x);
  const double z = 1 / (x * x);
  const double tail = 1. / 6 - z * (1. / 30 - z * (1. / 42 - z * (1. / 30 - z * 5 / 66)));
  return sum + (1 + 0.5 / x + z * tail) / x;
}

BY_LANE(digamma, digamma(a[l]), vec a)
BY_LANE(trigamma, trigamma(a[l]), vec a)

#define ROUNDER                                                                    \
  0x1.8p52 /* Adding this rounds to a whole number, which is left in the low bits. \
            */
#define LN2_HIGH 0x1.62e42feep-1
#define LN2_LOW 0x1.a39ef35793c76p-33

INLINE vec two_to_the(vec whole) { return (vec)((bitwise)(whole + (ROUNDER + 1023)) << 52); }

/* Writes a as k ln 2 + r, and returns exp(r) - 1 from its Taylor series. */
INLINE vec reduced_expm1(vec a, vec *k) {
  *k = (a * 0x1.71547652b82fep0 + ROUNDER) - ROUNDER;
  vec r = (a - *k * LN2_HIGH) - *k * LN2_LOW, r2 = r * r, r4 = r2 * r2;
  vec low = (1. / 2 + r * (1. / 6)) + r2 * (1. / 24 + r * (1. / 120));
  vec middle = (1. / 720 + r * (1. / 5040)) + r2 * (1. / 40320 + r * (1. / 362880));
  vec high = (1. / 3628800 + r * (1. / 39916800)) + r2 * (1. / 479001600 + r * (1. / 6227020800));
  return r + r2 * (low + r4 * (middle + r4 * high));
}

OUT_OF_LINE __attribute__((const)) vec fast_exp(vec a) {
  vec k, excess = reduced_expm1(lesser(splat(710.), greater(splat(-746.), a)), &k);
  vec half = (k * 0.5 + ROUNDER) - ROUNDER; /* Two factors reach infinity and the subnormals. */
  return (1 + excess) * two_to_the(half) * two_to_the(k - half);
}

OUT_OF_LINE __attribute__((const)) vec fast_log(vec a) {
  mask tiny = a < 0x1p-1000;
  bitwise bits = (bitwise)choose(tiny, a * 0x1p100, a);
  /* a = 2^k m, with m within a factor sqrt 2 of 1; ln m = 2 atanh s. */
  bitwise biased = (bits + (0x3ff0000000000000ULL - 0x3fe6a09e667f3bcdULL)) >> 52;
  vec k = (vec)(biased | 0x4330000000000000ULL) - (0x1p52 + 1023) - keep(tiny, splat(100.));
  vec m = (vec)(bits - ((biased - 1023) << 52));
  vec s = (m - 1) / (m + 1), z = s * s, z2 = z * z, z4 = z2 * z2;
  vec low = (2. / 3 + z * (2. / 5)) + z2 * (2. / 7 + z * (2. / 9));
  vec high = (2. / 11 + z * (2. / 13)) + z2 * (2. / 15 + z * (2. / 17)) + z4 * (2. / 19);
  vec result = k * LN2_HIGH + (2 * s + (s * z * (low + z4 * high) + k * LN2_LOW));
  vec special = choose(a == 0, splat(-INFINITE), choose(a < 0, splat(NOT_A_NUMBER), a));
  return choose((a > 0) & (a < INFINITE), result, special);
}

INLINE vec fast_pow(vec a, vec b) {
  vec result = fast_exp(keep(b != 0, b * fast_log(a)));
  return any(a < 0) ? choose(a < 0, exact_pow(a, b), result) : result;
}

OUT_OF_LINE __attribute__((const)) vec fast_tanh(vec a) {
  vec k, excess = reduced_expm1(2 * lesser(splat(20.), greater(splat(-20.), a)), &k);
  vec expm1 = two_to_the(k) * excess + (two_to_the(k) - 1);
  return expm1 / (expm1 + 2);
}

INLINE vec fast_expit(vec a) { return 1 / (1 + fast_exp(-a)); }
