// cuRAND's host API, for extensions. PyTorch's own kernels draw their numbers on the gpu and never call it.
#include "mathlib.h"

enum { ALLOCATION_FAILED = 102 };

CREATES(curandCreateGenerator, OPAQUE_BYTES, ALLOCATION_FAILED)
DESTROYS(curandDestroyGenerator)
SUCCEED(curandSetStream)
SUCCEED(curandSetPseudoRandomGeneratorSeed)
SUCCEED(curandSetGeneratorOffset)
SUCCEED(curandSetGeneratorOrdering)
SUCCEED(curandGenerateSeeds)
SUCCEED(curandGenerate)
SUCCEED(curandGenerateLongLong)
SUCCEED(curandGenerateUniform)
SUCCEED(curandGenerateUniformDouble)
SUCCEED(curandGenerateNormal)
SUCCEED(curandGenerateNormalDouble)
SUCCEED(curandGenerateLogNormal)
SUCCEED(curandGenerateLogNormalDouble)
SUCCEED(curandGeneratePoisson)
REFUSE(curandCreateGeneratorHost, ALLOCATION_FAILED, "the CUDA stub's generators draw no numbers, on the host either")
