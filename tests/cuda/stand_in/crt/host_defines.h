// CUDA's headers ask for this one, which comes only with its compiler.
#pragma once

#define __device_builtin__
#define __host__
#define __device__
#define __align__(n) __attribute__((aligned(n)))
#define __builtin_align__(n) __attribute__((aligned(n)))
#define __inline__ inline
#define CUDARTAPI
