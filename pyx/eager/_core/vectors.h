/* Compiles the header that EAGER_ON_VECTORS names once for each width of vector, for kernels that must know how many
   registers there are. That header gets LANES, TARGET and NAME(name), and includes `vector.h`. */
#include "platform.h"

#if defined(__x86_64__)
#define LANES 16
#define TARGET __attribute__((target("avx512f,avx512bw,avx2,fma,f16c")))
#define NAME(name) name##_16
#include EAGER_ON_VECTORS
#undef LANES
#undef TARGET
#undef NAME

#define LANES 8
#define TARGET __attribute__((target("avx2,fma,f16c")))
#define NAME(name) name##_8
#include EAGER_ON_VECTORS
#undef LANES
#undef TARGET
#undef NAME

#define EAGER_FOR_LANES(lanes, name) ((lanes) == 16 ? name##_16 : (lanes) == 8 ? name##_8 : name##_4)
#else
#define EAGER_FOR_LANES(lanes, name) name##_4
#endif

#define LANES 4
#define TARGET
#define NAME(name) name##_4
#include EAGER_ON_VECTORS
#undef LANES
#undef TARGET
#undef NAME
