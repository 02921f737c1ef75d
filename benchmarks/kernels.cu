// The C++ half of kernels.py's pairs: the same algorithms, with int indices and __restrict__.

extern "C" __global__ void saxpy(float a, const float* __restrict__ x, float* __restrict__ y, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        y[i] = a * x[i] + y[i];
}

extern "C" __global__ void stencil2d(const float* __restrict__ u, float* __restrict__ out, int h, int w) {
    int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
    if (i >= 1 && i < h - 1 && j >= 1 && j < w - 1)
        out[i * w + j] = 0.2f * (u[i * w + j] + u[(i - 1) * w + j] + u[(i + 1) * w + j]
                                 + u[i * w + j - 1] + u[i * w + j + 1]);
}

extern "C" __global__ void stencil3d(const float* __restrict__ u, float* __restrict__ out, int nz, int ny, int nx) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    int z = blockIdx.z * blockDim.z + threadIdx.z;
    if (x > 0 && x < nx - 1 && y > 0 && y < ny - 1 && z > 0 && z < nz - 1) {
        int c = (z * ny + y) * nx + x;
        float around = u[c - 1] + u[c + 1] + u[c - nx] + u[c + nx] + u[c - nx * ny] + u[c + nx * ny];
        out[c] = 0.4f * u[c] + 0.1f * around;
    }
}

extern "C" __global__ void transpose(const float* __restrict__ a, float* __restrict__ out, int h, int w) {
    __shared__ float tile[32][33];
    int tx = threadIdx.x, ty = threadIdx.y, x = blockIdx.x * 32 + tx, y = blockIdx.y * 32 + ty;
    for (int j = 0; j < 32; j += 8)
        if (x < w && y + j < h) tile[ty + j][tx] = a[(y + j) * w + x];
    __syncthreads();
    x = blockIdx.y * 32 + tx, y = blockIdx.x * 32 + ty;
    for (int j = 0; j < 32; j += 8)
        if (x < h && y + j < w) out[(y + j) * h + x] = tile[tx][ty + j];
}

extern "C" __global__ void matmul_tiled(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c,
        int m, int n, int k) {
    __shared__ float sa[16][16], sb[16][16];
    int tx = threadIdx.x, ty = threadIdx.y;
    int col = blockIdx.x * blockDim.x + tx, row = blockIdx.y * blockDim.y + ty;
    float acc = 0.0f;
    for (int t = 0; t < (k + 15) / 16; t++) {
        sa[ty][tx] = row < m && t * 16 + tx < k ? a[row * k + t * 16 + tx] : 0.0f;
        sb[ty][tx] = col < n && t * 16 + ty < k ? b[(t * 16 + ty) * n + col] : 0.0f;
        __syncthreads();
        for (int j = 0; j < 16; j++) acc += sa[ty][j] * sb[j][tx];
        __syncthreads();
    }
    if (row < m && col < n) c[row * n + col] = acc;
}

extern "C" __global__ void matmul_registers(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c,
        int m, int n, int k) {
    __shared__ float sa[8][128], sb[8][128];
    float acc[8][8] = {}, ra[8], rb[8];
    int t = threadIdx.x, tx = t % 16, ty = t / 16, row0 = blockIdx.y * 128, col0 = blockIdx.x * 128;
    for (int k0 = 0; k0 < k; k0 += 8) {
        for (int i = 0; i < 4; i++) {
            int e = t + i * 256;
            sa[e % 8][e / 8] = a[(row0 + e / 8) * k + k0 + e % 8];
            sb[e / 128][e % 128] = b[(k0 + e / 128) * n + col0 + e % 128];
        }
        __syncthreads();
        for (int p = 0; p < 8; p++) {
            for (int i = 0; i < 8; i++) ra[i] = sa[p][ty * 8 + i], rb[i] = sb[p][tx * 8 + i];
            for (int i = 0; i < 8; i++)
                for (int j = 0; j < 8; j++) acc[i][j] += ra[i] * rb[j];
        }
        __syncthreads();
    }
    for (int i = 0; i < 8; i++)
        for (int j = 0; j < 8; j++) c[(row0 + ty * 8 + i) * n + col0 + tx * 8 + j] = acc[i][j];
}

extern "C" __global__ void convolve(const float* __restrict__ image, const float* __restrict__ weights, float* __restrict__ out,
        int h, int w, int kh, int kw) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (y >= h || x >= w) return;
    float acc = 0.0f;
    for (int i = 0; i < kh; i++)
        for (int j = 0; j < kw; j++) {
            int yy = y + i - kh / 2, xx = x + j - kw / 2;
            if (yy >= 0 && yy < h && xx >= 0 && xx < w)
                acc += weights[i * kw + j] * image[yy * w + xx];
        }
    out[y * w + x] = acc;
}

extern "C" __global__ void nbody(const float* __restrict__ bodies, float* __restrict__ out, int n) {
    __shared__ float tile[128][4];
    int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
    float x = bodies[i * 4], y = bodies[i * 4 + 1], z = bodies[i * 4 + 2], ax = 0, ay = 0, az = 0;
    for (int start = 0; start < n; start += 128) {
        for (int c = 0; c < 4; c++) tile[t][c] = bodies[(start + t) * 4 + c];
        __syncthreads();
        for (int j = 0; j < 128; j++) {
            float dx = tile[j][0] - x, dy = tile[j][1] - y, dz = tile[j][2] - z;
            float inverse = 1.0f / sqrtf(dx * dx + dy * dy + dz * dz + 0.01f);
            float s = tile[j][3] * inverse * inverse * inverse;
            ax += dx * s, ay += dy * s, az += dz * s;
        }
        __syncthreads();
    }
    out[i * 3] = ax, out[i * 3 + 1] = ay, out[i * 3 + 2] = az;
}

extern "C" __global__ void spmv(const int* __restrict__ starts, const int* __restrict__ columns,
        const float* __restrict__ values, const float* __restrict__ x, float* __restrict__ y, int n) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row < n) {
        float acc = 0.0f;
        for (int k = starts[row]; k < starts[row + 1]; k++) acc += values[k] * x[columns[k]];
        y[row] = acc;
    }
}

extern "C" __global__ void histogram(const unsigned char* __restrict__ data, int* __restrict__ counts, int n) {
    __shared__ int bins[256];
    for (int b = threadIdx.x; b < 256; b += blockDim.x) bins[b] = 0;
    __syncthreads();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        atomicAdd(&bins[data[i]], 1);
    __syncthreads();
    for (int b = threadIdx.x; b < 256; b += blockDim.x) atomicAdd(&counts[b], bins[b]);
}

__device__ float normal_cdf(float d) {
    float k = 1.0f / (1.0f + 0.2316419f * fabsf(d));
    float series = k * (0.31938153f + k * (-0.356563782f + k * (1.781477937f
                   + k * (-1.821255978f + k * 1.330274429f))));
    float tail = 0.39894228f * expf(-0.5f * d * d) * series;
    return d > 0 ? 1.0f - tail : tail;
}

extern "C" __global__ void black_scholes(const float* __restrict__ spot, const float* __restrict__ strike,
        const float* __restrict__ years, float r, float v, float* __restrict__ call, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        float s = spot[i], x = strike[i], t = years[i], spread = v * sqrtf(t);
        float d1 = (logf(s / x) + (r + 0.5f * v * v) * t) / spread;
        call[i] = s * normal_cdf(d1) - x * expf(-r * t) * normal_cdf(d1 - spread);
    }
}

extern "C" __global__ void mandelbrot(float step, int limit, int* __restrict__ out, int h, int w) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (y >= h || x >= w) return;
    float cr = x * step - 2.0f, ci = y * step - 1.5f, zr = 0.0f, zi = 0.0f;
    int n = 0;
    while (n < limit && zr * zr + zi * zi <= 4.0f) {
        float next = zr * zr - zi * zi + cr;
        zi = 2.0f * zr * zi + ci, zr = next, n++;
    }
    out[y * w + x] = n;
}

extern "C" __global__ void upsample(const float* __restrict__ a, float* __restrict__ out, int count, int channels, int h, int w) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count * channels * h * w) {
        int x = i % w, y = i / w % h, c = i / (w * h) % channels, n = i / (w * h * channels);
        out[i] = a[((n * channels + c) * (h / 2) + y / 2) * (w / 2) + x / 2];
    }
}

extern "C" __global__ void distances(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ out,
        int m, int n, int d) {
    int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
    if (i < m && j < n) {
        out[i * n + j] = 0.0f;
        for (int k = 0; k < d; k++) {
            float difference = a[i * d + k] - b[k * n + j];
            out[i * n + j] += difference * difference;
        }
    }
}

__device__ int clamp(int value, int low, int high) { return min(max(value, low), high); }

__device__ float pixel(const float* __restrict__ image, int h, int w, int y, int x) {
    return image[clamp(y, 0, h - 1) * w + clamp(x, 0, w - 1)];
}

__device__ float row_mean(const float* __restrict__ image, int h, int w, int y, int x, int radius) {
    float total = 0.0f;
    for (int dx = -radius; dx <= radius; dx++) total += pixel(image, h, w, y, x + dx);
    return total / (2 * radius + 1);
}

extern "C" __global__ void blur_with_helpers(const float* __restrict__ image,
        float* __restrict__ out, int h, int w) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (y < h && x < w) {
        float total = 0.0f;
        for (int dy = -2; dy <= 2; dy++) total += row_mean(image, h, w, y + dy, x, 2);
        out[y * w + x] = total / 5.0f;
    }
}

extern "C" __global__ void life(const unsigned char* __restrict__ board,
        unsigned char* __restrict__ out, int n, int m) {
    int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
    if (i < n && j < m) {
        int alive = 0;
        for (int di = -1; di <= 1; di++)
            for (int dj = -1; dj <= 1; dj++)
                if (di != 0 || dj != 0) alive += board[(i + di + n) % n * m + (j + dj + m) % m];
        out[i * m + j] = alive == 3 || (alive == 2 && board[i * m + j] == 1);
    }
}

extern "C" __global__ void periodic_flat(const float* __restrict__ u, int nz, int ny, int nx,
        float* __restrict__ out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= nx * ny * nz) return;
    int x = i % nx, y = i / nx % ny, z = i / (nx * ny);
    float total = u[(z * ny + y) * nx + (x + 1) % nx] + u[(z * ny + y) * nx + (x - 1 + nx) % nx];
    total += u[(z * ny + (y + 1) % ny) * nx + x] + u[(z * ny + (y - 1 + ny) % ny) * nx + x];
    total += u[((z + 1) % nz * ny + y) * nx + x] + u[((z - 1 + nz) % nz * ny + y) * nx + x];
    out[i] = total - 6.0f * u[i];
}

extern "C" __global__ void matmul_flat(const float* __restrict__ a, const float* __restrict__ b,
        int m, int n, int k, float* __restrict__ c) {
    int col = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row < m && col < n) {
        float total = 0.0f;
        for (int p = 0; p < k; p++) total += a[row * k + p] * b[p * n + col];
        c[row * n + col] = total;
    }
}

__device__ unsigned scramble(unsigned h) {
    h = (h ^ (h >> 16)) * 0x7FEB352Du;
    h = (h ^ (h >> 15)) * 0x846CA68Bu;
    return h ^ (h >> 16);
}

extern "C" __global__ void hash_rounds(const unsigned* __restrict__ keys, int rounds,
        unsigned* __restrict__ out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        unsigned h = keys[i];
        for (int r = 0; r < rounds; r++) h = scramble(h + r);
        out[i] = h;
    }
}

extern "C" __global__ void probe_table(const int* __restrict__ table, const int* __restrict__ keys,
        int* __restrict__ out, int slots, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        int key = keys[i], slot = int((key * 0x9E3779B97F4A7C15ull) >> 40) % slots;
        while (table[slot] != 0 && table[slot] != key) slot = (slot + 1) % slots;
        out[i] = slot;
    }
}

struct Particle { float x, y, z, charge; };

extern "C" __global__ void potential_of_records(const Particle* __restrict__ bodies,
        float* __restrict__ out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        Particle own = bodies[i];
        float total = 0.0f;
        for (int j = 0; j < n; j++) {
            float dx = bodies[j].x - own.x, dy = bodies[j].y - own.y, dz = bodies[j].z - own.z;
            total += bodies[j].charge / (dx * dx + dy * dy + dz * dz + 1.0f);
        }
        out[i] = total;
    }
}

extern "C" __global__ void binary_search(const float* __restrict__ edges,
        const float* __restrict__ values, int* __restrict__ out, int count, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        int low = 0, high = count;
        while (low < high) {
            int middle = (low + high) / 2;
            if (edges[middle] < values[i]) low = middle + 1;
            else high = middle;
        }
        out[i] = low;
    }
}

extern "C" __global__ void window_maximum(const float* __restrict__ x, int radius,
        float* __restrict__ out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        float best = x[i];
        for (int j = max(0, i - radius); j < min(n, i + radius + 1); j++)
            if (x[j] > best) best = x[j];
        out[i] = best;
    }
}

__device__ float squared_distance(const float* __restrict__ p, const float* __restrict__ q, int n) {
    float total = 0.0f;
    for (int d = 0; d < n; d++) total += (p[d] - q[d]) * (p[d] - q[d]);
    return total;
}

extern "C" __global__ void nearest_centre(const float* __restrict__ points,
        const float* __restrict__ centres, int* __restrict__ out, int n, int count, int axes) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        float best = INFINITY;
        int nearest = -1;
        for (int c = 0; c < count; c++) {
            float distance = squared_distance(points + i * axes, centres + c * axes, axes);
            if (distance < best) best = distance, nearest = c;
        }
        out[i] = nearest;
    }
}

extern "C" __global__ void row_sums_by_tree(const float* __restrict__ x, float* __restrict__ out,
        int w) {
    __shared__ float partial[256];
    int t = threadIdx.x, row = blockIdx.x;
    float total = 0.0f;
    for (int j = t; j < w; j += blockDim.x) total += x[row * w + j];
    partial[t] = total;
    __syncthreads();
    for (int step = blockDim.x / 2; step > 0; step /= 2) {
        if (t < step) partial[t] += partial[t + step];
        __syncthreads();
    }
    if (t == 0) out[row] = partial[0];
}

extern "C" __global__ void bitonic_sort(const float* __restrict__ x, float* __restrict__ out) {
    __shared__ float keys[256];
    int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
    keys[t] = x[i];
    __syncthreads();
    for (int size = 2; size <= blockDim.x; size *= 2)
        for (int gap = size / 2; gap > 0; gap /= 2) {
            int partner = t ^ gap;
            if (partner > t && (keys[t] > keys[partner]) == ((t & size) == 0)) {
                float own = keys[t];
                keys[t] = keys[partner], keys[partner] = own;
            }
            __syncthreads();
        }
    out[i] = keys[t];
}

extern "C" __global__ void zipped_dot(const float* __restrict__ a, const float* __restrict__ w, float* __restrict__ out, int n, int m) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float total = 0;
    for (int k = 0; k < m; k++) total += a[i * m + k] * w[k];
    out[i] = total;
}

extern "C" __global__ void sliced_fir(const float* __restrict__ x, const float* __restrict__ taps, float* __restrict__ out, int m, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    const float* window = x + i;
    float total = 0;
    for (int k = 0; k < m; k++) total += window[k] * taps[k];
    out[i] = total;
}

extern "C" __global__ void conv_layer(const float* __restrict__ x, const float* __restrict__ w, float* __restrict__ out,
                                      int channels, int height, int width, int filters, int k) {
    int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
    int z = blockIdx.z * blockDim.z + threadIdx.z, n = z / filters, o = z % filters;
    if (i >= height || j >= width) return;
    float total = 0;
    for (int c = 0; c < channels; c++)
        for (int p = 0; p < k; p++)
            for (int q = 0; q < k; q++) {
                int ii = i + p - k / 2, jj = j + q - k / 2;
                if (ii >= 0 && ii < height && jj >= 0 && jj < width)
                    total += x[((n * channels + c) * height + ii) * width + jj] * w[((o * channels + c) * k + p) * k + q];
            }
    out[((n * filters + o) * height + i) * width + j] = total;
}

extern "C" __global__ void periodic3d(const float* __restrict__ u, float* __restrict__ out, int nz, int ny, int nx) {
    const int steps[6][3] = {{1, 0, 0}, {-1, 0, 0}, {0, 1, 0}, {0, -1, 0}, {0, 0, 1}, {0, 0, -1}};
    int n = blockIdx.x * blockDim.x + threadIdx.x, z = n / (ny * nx), rest = n % (ny * nx), y = rest / nx, x = rest % nx;
    if (z >= nz) return;
    float total = 0;
    for (auto& d : steps)
        total += u[((z + d[0] + nz) % nz * ny + (y + d[1] + ny) % ny) * nx + (x + d[2] + nx) % nx];
    out[(z * ny + y) * nx + x] = total;
}

extern "C" __global__ void is_prime(int* __restrict__ out, int size) {
    int n = blockIdx.x * blockDim.x + threadIdx.x;
    if (n >= size) return;
    bool prime = n > 1;
    for (int d = 2; d * d <= n; d++)
        if (n % d == 0) {
            prime = false;
            break;
        }
    out[n] = prime;
}

extern "C" __global__ void column_moments(const float* __restrict__ x, float* __restrict__ first, float* __restrict__ second, int h, int w) {
    int j = blockIdx.x * blockDim.x + threadIdx.x;
    if (j >= w) return;
    for (int i = 0; i < h; i++) {
        first[j] += x[i * w + j];
        second[j] += x[i * w + j] * x[i * w + j];
    }
}

extern "C" __global__ void edit_distance(const unsigned char* __restrict__ words, const unsigned char* __restrict__ query,
                                         int* __restrict__ out, int n, int m) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    int row[17];
    for (int j = 0; j < 17; j++) row[j] = j;
    for (int k = 0; k < m; k++) {
        int diagonal = row[0];
        row[0] = k + 1;
        for (int j = 1; j < 17; j++) {
            int cost = words[i * 16 + j - 1] == query[k] ? 0 : 1;
            int best = min(min(row[j] + 1, row[j - 1] + 1), diagonal + cost);
            diagonal = row[j];
            row[j] = best;
        }
    }
    out[i] = row[16];
}

extern "C" __global__ void local_alignment(const unsigned char* __restrict__ words, const unsigned char* __restrict__ query,
                                           int match, int mismatch, int gap, int* __restrict__ out, int n, int m) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    int row[17], highest = 0;
    for (int j = 0; j < 17; j++) row[j] = 0;
    for (int k = 0; k < m; k++) {
        int diagonal = row[0];
        for (int j = 1; j < 17; j++) {
            int score = words[i * 16 + j - 1] == query[k] ? match : -mismatch;
            int best = max(max(max(0, diagonal + score), row[j] - gap), row[j - 1] - gap);
            diagonal = row[j];
            row[j] = best;
            highest = max(highest, row[j]);
        }
    }
    out[i] = highest;
}

extern "C" __global__ void min_plus(const int* __restrict__ a, const int* __restrict__ b, int* __restrict__ out, int n) {
    int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
    if (i >= n || j >= n) return;
    int best = a[i * n + j];
    for (int k = 0; k < n; k++) best = min(best, a[i * n + k] + b[k * n + j]);
    out[i * n + j] = best;
}

extern "C" __global__ void euclid(const int* __restrict__ x, const int* __restrict__ y, int* __restrict__ out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    int a = x[i], b = y[i];
    while (b != 0) {
        int rest = a % b;
        a = b, b = rest;
    }
    out[i] = a;
}

extern "C" __global__ void density_by_cells(const float* __restrict__ x, const float* __restrict__ y, const int* __restrict__ starts,
                                            int side, float* __restrict__ out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    int column = x[i], row = y[i];
    float total = 0;
    for (int r = max(row - 1, 0); r < min(row + 2, side); r++)
        for (int c = max(column - 1, 0); c < min(column + 2, side); c++) {
            int cell = r * side + c;
            for (int j = starts[cell]; j < starts[cell + 1]; j++) {
                float dx = x[j] - x[i], dy = y[j] - y[i], squared = dx * dx + dy * dy;
                if (squared < 1.0f) total += 1.0f - squared;
            }
        }
    out[i] = total;
}

extern "C" __global__ void nearest_in_group(const float* __restrict__ x, const int* __restrict__ group, const int* __restrict__ starts,
                                            int* __restrict__ out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float best = INFINITY;
    int nearest = -1;
    for (int j = starts[group[i]]; j < starts[group[i] + 1]; j++) {
        float distance = fabsf(x[j] - x[i]);
        if (j != i && distance < best) best = distance, nearest = j;
    }
    out[i] = nearest;
}

extern "C" __global__ void thomas(const float* __restrict__ lower, const float* __restrict__ middle, const float* __restrict__ upper,
                                  const float* __restrict__ right, float* __restrict__ out, int n, int count) {
    int s = blockIdx.x * blockDim.x + threadIdx.x;
    if (s >= count) return;
    float c[32], d[32];
    c[0] = upper[s] / middle[s], d[0] = right[s] / middle[s];
    for (int i = 1; i < n; i++) {
        float pivot = middle[i * count + s] - lower[i * count + s] * c[i - 1];
        c[i] = upper[i * count + s] / pivot;
        d[i] = (right[i * count + s] - lower[i * count + s] * d[i - 1]) / pivot;
    }
    float x = d[n - 1];
    out[(n - 1) * count + s] = x;
    for (int i = n - 2; i >= 0; i--) {
        x = d[i] - c[i] * x;
        out[i * count + s] = x;
    }
}

extern "C" __global__ void disparity(const unsigned char* __restrict__ left, const unsigned char* __restrict__ right, int shifts,
                                     int* __restrict__ out, int h, int w) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (y < 2 || y >= h - 2 || x < shifts + 2 || x >= w - 2) return;
    int lowest = 1 << 30, chosen = 0;
    for (int shift = 0; shift < shifts; shift++) {
        int cost = 0;
        for (int dy = -2; dy < 3; dy++)
            for (int dx = -2; dx < 3; dx++) cost += abs(left[(y + dy) * w + x + dx] - right[(y + dy) * w + x + dx - shift]);
        if (cost < lowest) lowest = cost, chosen = shift;
    }
    out[y * w + x] = chosen;
}

extern "C" __global__ void crc32(const unsigned char* __restrict__ data, unsigned* __restrict__ out, int n, int m) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    unsigned crc = 0xFFFFFFFF;
    for (int k = 0; k < m; k++) {
        crc ^= data[i * m + k];
        for (int bit = 0; bit < 8; bit++) crc = crc & 1 ? (crc >> 1) ^ 0xEDB88320 : crc >> 1;
    }
    out[i] = crc ^ 0xFFFFFFFF;
}
