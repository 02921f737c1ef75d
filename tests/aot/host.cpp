// Launches tests/support/exported_kernels.py through the header, and prints each result's bytes.
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "kernels.h"

static void check(CUresult status, const char *what) {
    if (status != CUDA_SUCCESS) {
        std::printf("%s failed with %d\n", what, status);
        std::exit(1);
    }
}

template <class T> static T *upload(const std::vector<T> &items) {
    CUdeviceptr address;
    check(cuMemAlloc(&address, items.size() * sizeof(T)), "allocating");
    check(cuMemcpyHtoD(address, items.data(), items.size() * sizeof(T)), "copying");
    return reinterpret_cast<T *>(address);
}

struct Particle { unsigned char tag; double mass; float at[3]; };

int main() {
    CUcontext context;
    CUstream stream;
    kernels_handle k;
    check(cuInit(0), "starting");
    check(cuDevicePrimaryCtxRetain(&context, 0), "the context");
    check(cuCtxSetCurrent(context), "the context");
    check(cuStreamCreate(&stream, CU_STREAM_DEFAULT), "the stream");
    check(kernels_load(&k), "loading");

    std::vector<float> reals;
    std::vector<int16_t> shorts;
    for (int i = 0; i < 64; i++) {
        reals.push_back((i + 1) / 7.f);
        shorts.push_back(i);
    }
    float *x = upload(reals);
    auto out = kernels_float64_1d_contiguous(upload(std::vector<double>(64)), 64);
    auto row = kernels_float32_1d_contiguous(x, 64);
    Particle *particles = upload<Particle>({{1, 2.5, {3, 4, 5}}, {6, 7.5, {8, 9, 10}}});
    const kernels_dim3 one = {1, 1, 1}, two = {2, 1, 1}, warp = {32, 1, 1}, all = {64, 1, 1};

    auto show = [&](const char *name, CUresult status) {
        unsigned char bytes[512];
        check(status, name);
        check(cuMemcpyDtoH(bytes, CUdeviceptr(out.data), sizeof bytes), name);
        check(cuMemsetD8(CUdeviceptr(out.data), 0, sizeof bytes), name);
        std::printf("%s ", name);
        for (unsigned char byte : bytes) std::printf("%02x", byte);
        std::printf("\n");
    };
    show("numbers", kernels_launch_numbers(
        &k, one, one, 0, stream, out, true, -128, 255, -32768, 65535, -2000000000, 4000000000u,
        -(1ll << 62), 1ull << 63, {0x3e00}, {0x4020}, 0.1f, 0.1, {1.5f, -2.5f}, {3.25, -4.75}, 5, 7));
    kernels_int16_3d strided = {upload(shorts) + 40, {2, 2, 3}, {-64, 16, 4}};
    show("arrays", kernels_launch_arrays(
        &k, one, one, 0, stream, out, kernels_const_float32_2d_contiguous(x, 3, 5),
        kernels_float32_2d_fortran(x, 3, 5), strided, kernels_float32_0d_contiguous(x + 9),
        kernels_float16_1d_contiguous(upload<kernels_float16>({{0x3c00}, {0x4100}}), 2),
        kernels_bool_1d_contiguous(reinterpret_cast<bool *>(upload<char>({0, 1})), 2),
        kernels_float32_1d_contiguous(nullptr, 0)));
    show("nested", kernels_launch_nested(
        &k, one, one, 0, stream, out, {-3, {row, {1, 2}}}, {-7, 2.5}, x, particles,
        kernels_record0_1d_contiguous(particles, 2)));
    show("collectives", kernels_launch_collectives(&k, one, all, 0, stream, out, row));
    show("plain", kernels_launch_plain(&k, one, all, 0, stream, out, row));
    show("fast", kernels_launch_fast(&k, one, all, 0, stream, out, row));
    show("exact", kernels_launch_exact(&k, one, all, 0, stream, out, row));
    show("large_shared", kernels_launch_large_shared(&k, one, all, 100000, stream, out));
    show("cooperative", kernels_launch_cooperative(&k, two, warp, 8, stream, out));
    show("idle", kernels_launch_idle(&k, one, one, 0, stream));

    int registers = 0, carveout = 0;
    cuFuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, k.function.plain);
    cuFuncGetAttribute(
        &carveout, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, k.function.large_shared);
    bool is_kept = registers <= 32 && carveout == 100;
    is_kept &= kernels_launch_collectives(&k, one, {128, 1, 1}, 0, stream, out, row) != CUDA_SUCCESS;
    is_kept &= kernels_launch_cooperative(&k, {1 << 20, 1, 1}, warp, 8, stream, out) ==
               CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
    check(kernels_unload(&k), "unloading");
    check(kernels_unload(&k), "unloading again");
    is_kept &= kernels_launch_idle(&k, one, one, 0, stream) == CUDA_ERROR_INVALID_HANDLE;
    std::printf("limits %s\n", is_kept ? "kept" : "lost");
}
