/* Vectors with one lane for each row. Nothing here lets one lane's value reach another.
 * No system header is included: reading them would take longer than compiling the model. */

#if WANTED_LANES
#define LANES WANTED_LANES
#elif defined(__AVX512DQ__)
#define LANES 8
#else
#define LANES 4
#endif

typedef long long i64;
typedef double vec __attribute__((vector_size(8 * LANES)));
typedef i64 integers __attribute__((vector_size(8 * LANES)));
typedef unsigned long long bitwise __attribute__((vector_size(8 * LANES)));
typedef integers mask; /* each lane all ones or all zeros */

#define INLINE static inline __attribute__((always_inline))
#define OUT_OF_LINE static __attribute__((noinline, unused))
#define INFINITE __builtin_inf()
#define NOT_A_NUMBER __builtin_nan("")
#define NO_LANES ((mask){0})
#define splat(value) ((value) - (vec){0})

/* One bit for each lane that is set. */
INLINE unsigned lanes_of(mask m) {
#if LANES == 8 && defined(__AVX512DQ__)
  return __builtin_ia32_cvtq2mask512((integers)m);
#elif LANES == 4 && defined(__AVX__)
  return __builtin_ia32_movmskpd256((vec)m);
#else
  unsigned bits = 0;
  for (int l = 0; l < LANES; l++) bits |= m[l] & 1 << l;
  return bits;
#endif
}

#define any(m) (lanes_of(m) != 0)
#define EACH_LANE(l, m)                                                                  \
  for (unsigned l##_left = lanes_of(m), l; l##_left && (l = __builtin_ctz(l##_left), 1); \
       l##_left &= l##_left - 1)

INLINE vec choose(mask m, vec a, vec b) { return (vec)((m & (mask)a) | (~m & (mask)b)); }
INLINE vec keep(mask m, vec a) { return (vec)(m & (mask)a); }
INLINE vec truth(mask m) { return keep(m, splat(1.0)); }
INLINE vec magnitude(vec a) { return (vec)((integers)a & 0x7fffffffffffffffLL); }
INLINE mask is_finite(vec a) { return magnitude(a) < INFINITE; }

/* These give b if either is NaN. The strict forms give NaN. */
INLINE vec lesser(vec a, vec b) { return choose(a < b, a, b); }
INLINE vec greater(vec a, vec b) { return choose(a > b, a, b); }
INLINE vec strict_min(vec a, vec b) { return choose((a < b) | (a != a), a, b); }
INLINE vec strict_max(vec a, vec b) { return choose((a > b) | (a != a), a, b); }

/* A product in which 0 beats infinity and NaN. */
INLINE vec guarded_mul(vec a, vec b) { return keep((a != 0) & (b != 0), a * b); }
