// A custom kernel, with CUB, as an extension has them.
#include <cub/device/device_reduce.cuh>

__constant__ int factor;
__global__ void scale(int *data) { data[threadIdx.x] *= factor; }

extern "C" int run_extension(void) {
    int *data, one = 1;
    size_t scratch = 0;
    if (cudaError_t error = cudaMalloc(&data, 4096)) return error;
    cudaMemcpyToSymbol(factor, &one, sizeof one);
    scale<<<1, 32>>>(data);
    if (cudaError_t error = cub::DeviceReduce::Sum(nullptr, scratch, data, data, 1 << 24)) return error;
    return scratch > 0 ? cudaGetLastError() : -1;
}
