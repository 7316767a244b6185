// Runs CUDA C on the CPU. Each lane of a warp is a fibre, and a shuffle lets the others catch up.
#include <ucontext.h>

#include <algorithm>
#include <csetjmp>
#include <cstdlib>
#include <functional>

using std::max;
using std::min;
#define __global__
#define __device__
#define __shared__ static
#define __popc __builtin_popcount
#define __popcll __builtin_popcountll

struct Index { unsigned x, y; };
static Index threadIdx, blockIdx, blockDim, gridDim;
static ucontext_t fibres[32];
// A context switch makes a system call, so one only starts each fibre; these switch between them.
static jmp_buf to_scheduler, to_lane[32];
static int offered[2][32], shuffles[32];
static std::function<void()> kernel;

static int __shfl_down_sync(unsigned mask, int value, int distance) {
    const int lane = threadIdx.x % 32;
    if (mask != 0xffffffffu) abort();
    const int turn = ++shuffles[lane];
    offered[turn % 2][lane] = value;
    if (!_setjmp(to_lane[lane])) _longjmp(to_scheduler, 1);
    const int from = lane + distance < 32 ? lane + distance : lane;
    if (shuffles[from] < turn) abort();  // A lane of the mask never came.
    return offered[turn % 2][from];
}

static void __syncwarp(unsigned mask) { __shfl_down_sync(mask, 0, 0); }

#include "kernels.cu"

static bool finished[32];
static void run_lane() {
    for (const int lane = threadIdx.x % 32;;) {
        kernel();
        finished[lane] = true;
        if (!_setjmp(to_lane[lane])) _longjmp(to_scheduler, 1);
    }
}

static void resume(int lane) {
    static char stacks[32][1 << 16];
    static bool started[32];
    if (_setjmp(to_scheduler)) return;
    if (started[lane]) _longjmp(to_lane[lane], 1);
    started[lane] = true;
    getcontext(&fibres[lane]);
    fibres[lane].uc_stack.ss_sp = stacks[lane];
    fibres[lane].uc_stack.ss_size = sizeof stacks[lane];
    makecontext(&fibres[lane], run_lane, 0);
    setcontext(&fibres[lane]);
}

static void run_warp(unsigned first) {
    std::fill_n(finished, 32, false);
    std::fill_n(shuffles, 32, 0);
    while (std::count(finished, finished + 32, false)) {
        for (int lane = 0; lane < 32; ++lane) {
            threadIdx = {first + lane, 0};
            if (!finished[lane]) resume(lane);
        }
    }
}

static void launch(unsigned blocks_x, unsigned blocks_y, unsigned threads) {
    gridDim = {blocks_x, blocks_y};
    blockDim = {threads, 1};
    for (blockIdx.x = 0; blockIdx.x < blocks_x; ++blockIdx.x)
        for (blockIdx.y = 0; blockIdx.y < blocks_y; ++blockIdx.y)
            for (unsigned first = 0; first < threads; first += 32) run_warp(first);
}

#ifdef PIECE_BYTES
extern "C" void launch_follow_scans(unsigned x, unsigned y, unsigned threads, unsigned char* data, long long* plans,
                                    unsigned short* tables, long long* pieces, int count, long long* before, long long* after) {
    kernel = [=] { follow_scans(data, plans, tables, pieces, count, before, after); };
    launch(x, y, threads);
}
#else
extern "C" void launch_halve(unsigned x, unsigned y, unsigned threads, Plane* from, Plane* to) {
    kernel = [=] { halve(from, to); };
    launch(x, y, threads);
}

extern "C" void launch_probe_sums(unsigned x, unsigned y, unsigned threads, Plane* planes, int count, long long* out) {
    kernel = [=] { probe_sums(planes, count, out); };
    launch(x, y, threads);
}

extern "C" void launch_patch_sums(unsigned x, unsigned y, unsigned threads, Plane* windows, int grid, long long* out) {
    kernel = [=] { patch_sums(windows, grid, out); };
    launch(x, y, threads);
}

extern "C" void launch_lag_counts(unsigned x, unsigned y, unsigned threads, Plane* windows, int* regions, int grid, long long* sums, int* out) {
    kernel = [=] { lag_counts(windows, regions, grid, sums, out); };
    launch(x, y, threads);
}
#endif
