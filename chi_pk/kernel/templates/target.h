/* What trajectories.h and density.h agree on. */

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT
#endif

typedef long long i64;
/* Gives log-densities and gradients of rows. Returns 0 if all are finite, and -1 if interrupted. */
typedef i64 density(const void *model, i64 n_rows, const double *points, double *values,
                    double *gradients);
