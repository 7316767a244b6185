// The patch sums of sums.py, for a whole batch of differently sized planes in one launch.
// cuda.py puts the constants of sums.py in front of this source.

#define WARP 32
#define ALL_LANES 0xffffffffu
// 2048 squared Sobel responses (1020 at most) just fit in 31 bits.
#define CHUNK_PIXELS 2048

struct Plane {
    const unsigned char* pixels;
    long long pitch, height, width;
};

// Block (i, j) takes every gridDim.y-th row of plane i.
extern "C" __global__ void halve(const Plane* sources, const Plane* targets) {
    const Plane source = sources[blockIdx.x], target = targets[blockIdx.x];
    for (long long y = blockIdx.y; y < target.height; y += gridDim.y) {
        const unsigned char* upper = source.pixels + 2 * y * source.pitch;
        const unsigned char* lower = 2 * y + 1 < source.height ? upper + source.pitch : upper;
        unsigned char* out = const_cast<unsigned char*>(target.pixels) + y * target.pitch;
        for (int x = threadIdx.x; x < target.width; x += blockDim.x) {
            const int first = 2 * x, second = min(first + 1, (int)source.width - 1);
            out[x] = (upper[first] + upper[second] + lower[first] + lower[second] + 2) >> 2;
        }
    }
}

// The sum of the top left 8x8 pixels of each plane.
extern "C" __global__ void probe_sums(const Plane* planes, int count, long long* out) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= count) return;
    const Plane plane = planes[index];
    int corner = 0, spread = 0;
    for (int i = 0; i < 64; ++i) {
        corner += plane.pixels[i / 8 * plane.pitch + i % 8];
        spread += plane.pixels[(i / 8 * 2 + 1) * plane.height / 16 * plane.pitch
                               + (i % 8 * 2 + 1) * plane.width / 16];
    }
    out[2 * index] = corner;
    out[2 * index + 1] = spread;
}

__device__ inline void cell_span(int length, int grid, int cell, int& start, int& size) {
    const long long pairs = (length - 2) / 2;
    const int first = min((int)((cell * pairs + grid / 2) / grid), (int)pairs - 1);
    const int stop = max((int)(((cell + 1) * pairs + grid / 2) / grid), first + 1);
    start = 1 + 2 * first;
    size = 2 * (stop - first);
}

__device__ inline int diagonal(int corner, int side, int other_side, int centre) {
    return (LBP_CORNER * corner + LBP_SIDE * (side + other_side) + LBP_CENTRE * centre) >> 8;
}

__device__ inline void add_pixel(const unsigned char* at, long long pitch, int* sums) {
    const int nw = at[-pitch - 1], n = at[-pitch], ne = at[-pitch + 1];
    const int w = at[-1], c = at[0], e = at[1];
    const int sw = at[pitch - 1], s = at[pitch], se = at[pitch + 1];
    sums[SUM_GREY] += c;
    sums[SUM_GREY_SQUARED] += c * c;

    const int gx = ne + 2 * e + se - nw - 2 * w - sw, gy = sw + 2 * s + se - nw - 2 * n - ne;
    const int gradient = abs(gx) + abs(gy);
    sums[SUM_GX_SQUARED] += gx * gx;
    sums[SUM_GY_SQUARED] += gy * gy;
    sums[SUM_GX_GY] += gx * gy;
    sums[SUM_GRADIENT_ABS] += gradient;
    sums[SUM_GRADIENT_PEAK] = max(sums[SUM_GRADIENT_PEAK], gradient);

    const int across = w + e - 2 * c, down = n + s - 2 * c;
    const int falling = nw + se - 2 * c, rising = ne + sw - 2 * c;
    const int point = min(min(abs(across), abs(down)), min(abs(falling), abs(rising)));
    sums[SUM_ACROSS_SQUARED] += across * across;
    sums[SUM_DOWN_SQUARED] += down * down;
    sums[SUM_FALLING_SQUARED] += falling * falling;
    sums[SUM_RISING_SQUARED] += rising * rising;
    sums[SUM_POINT_SQUARED] += point * point;
    sums[SUM_POINT_PEAK] = max(sums[SUM_POINT_PEAK], point);

    const int laplacian = across + down;
    const bool is_lit = max(max(max(n, s), max(w, e)), c) >= HIGHLIGHT;
    sums[SUM_LAPLACIAN] += laplacian;
    sums[SUM_LAPLACIAN_ABS] += abs(laplacian);
    sums[SUM_LAPLACIAN_SQUARED] += laplacian * laplacian;
    sums[SUM_LAPLACIAN_PEAK] = max(sums[SUM_LAPLACIAN_PEAK], abs(laplacian));
    sums[SUM_NOISE_ABS] += abs(falling + rising - 2 * laplacian);
    sums[SUM_LIT] += is_lit;
    sums[SUM_UNLIT_LAPLACIAN_SQUARED] += is_lit ? 0 : laplacian * laplacian;

    const int least = c + LBP_MARGIN;
    const unsigned ring = (n >= least) | (diagonal(ne, n, e, c) >= least) << 1
                        | (e >= least) << 2 | (diagonal(se, s, e, c) >= least) << 3
                        | (s >= least) << 4 | (diagonal(sw, s, w, c) >= least) << 5
                        | (w >= least) << 6 | (diagonal(nw, n, w, c) >= least) << 7;
    const int transitions = __popc((ring ^ (ring >> 1 | ring << 7)) & 255);
    sums[SUM_LBP] += transitions > 2 || __popc(ring) >= 6;
}

// One warp a cell: cells are small, and a warp reduces with no shared memory or barrier.
// `out` is zeroed, of shape (windows, SUM_COUNT, grid, grid).
extern "C" __global__ void patch_sums(const Plane* windows, int grid, long long* out) {
    const int cell = (blockIdx.y * blockDim.x + threadIdx.x) / WARP, lane = threadIdx.x % WARP;
    const int cells = grid * grid;
    if (cell >= cells) return;
    const Plane window = windows[blockIdx.x];
    int top, left, height, width;
    cell_span((int)window.height, grid, cell / grid, top, height);
    cell_span((int)window.width, grid, cell % grid, left, width);
    const unsigned char* corner = window.pixels + top * window.pitch + left;
    long long* result = out + (long long)blockIdx.x * SUM_COUNT * cells + cell;

    const int pixels = height * width, step_y = WARP / width, step_x = WARP % width;
    int y = lane / width, x = lane % width;
    for (int done = 0; done < pixels; done += CHUNK_PIXELS) {
        int sums[SUM_PIXELS] = {};
        for (int i = done + lane; i < min(done + CHUNK_PIXELS, pixels); i += WARP) {
            add_pixel(corner + y * window.pitch + x, window.pitch, sums);
            x += step_x;
            y += step_y + (x >= width);
            if (x >= width) x -= width;
        }
#pragma unroll
        for (int slot = 0; slot < SUM_PIXELS; ++slot) {
            int value = sums[slot];
#pragma unroll
            for (int distance = WARP / 2; distance; distance /= 2) {
                const int other = __shfl_down_sync(ALL_LANES, value, distance);
                value = slot < FIRST_PEAK ? value + other : max(value, other);
            }
            if (lane == 0) {
                long long& kept = result[slot * cells];
                kept = slot < FIRST_PEAK ? kept + value : kept > value ? kept : value;
            }
        }
    }
    if (lane == 0) result[SUM_PIXELS * cells] = pixels;
}
