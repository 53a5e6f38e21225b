// Three things that CUDA C++ programs often do, written the obvious way: Thrust with temporaries, a loop over
// frames, and a server's requests.

#include <thrust/copy.h>
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/sort.h>
#include <thrust/tabulate.h>

#include "turns.h"

namespace {

constexpr size_t KEYS = 1 << 20;
constexpr size_t FRAME_PIXELS = 512 * 512;
constexpr size_t REQUEST_WORDS = 4096;

struct Scramble {
    uint32_t seed;
    __host__ __device__ uint32_t operator()(uint32_t value) const { return (value ^ seed) * 2654435761u + 1; }
};

struct IsOdd {
    __host__ __device__ bool operator()(uint32_t value) const { return value % 2; }
};

__global__ void filter(const uint32_t* from, uint32_t* to, Scramble scramble) {
    const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    to[index] = scramble(from[index]);
}

class Worker {
public:
    Worker(uint64_t seed, int steps) : steps(steps), state(seed) {}

    void sort_reduce_and_select() {
        for (int step = 0; step < steps; step++) {
            thrust::device_vector<uint32_t> keys(KEYS), odd(KEYS);
            thrust::tabulate(keys.begin(), keys.end(), Scramble{state});
            thrust::sort(keys.begin(), keys.end());
            const auto end = thrust::copy_if(keys.begin(), keys.end(), odd.begin(), IsOdd{});
            state = state * 31 + thrust::reduce(odd.begin(), end, 0u);
        }
    }

    void frames() {
        if (!lasting_host) CHECK(cudaMallocHost(&lasting_host, FRAME_PIXELS * sizeof(uint32_t)));
        for (int step = 0; step < steps; step++) frame(lasting_host);
    }

    void frames_with_pinned_buffers() {
        for (int step = 0; step < steps; step++) {
            uint32_t* host;
            CHECK(cudaMallocHost(&host, FRAME_PIXELS * sizeof *host));
            frame(host);
            CHECK(cudaFreeHost(host));
        }
    }

    void requests() {
        if (!lasting_device) CHECK(cudaMalloc(&lasting_device, 2 * REQUEST_WORDS * sizeof(uint32_t)));
        for (int step = 0; step < steps; step++) {
            cudaStream_t own = new_stream();
            uint32_t* host;
            CHECK(cudaMallocHost(&host, REQUEST_WORDS * sizeof *host));
            timed_round_trip(own, host, lasting_device, lasting_device + REQUEST_WORDS, REQUEST_WORDS);
            CHECK(cudaFreeHost(host));
            CHECK(cudaStreamDestroy(own));
        }
    }

    // Every step has waited for its own work.
    void wait() {}

    uint64_t result() { return state; }

private:
    static cudaStream_t new_stream() {
        cudaStream_t stream;
        CHECK(cudaStreamCreate(&stream));
        return stream;
    }

    void frame(uint32_t* host) {
        uint32_t *first, *second;
        CHECK(cudaMalloc(&first, FRAME_PIXELS * sizeof *first));
        CHECK(cudaMalloc(&second, FRAME_PIXELS * sizeof *second));
        timed_round_trip(stream, host, first, second, FRAME_PIXELS);
        CHECK(cudaFree(first));
        CHECK(cudaFree(second));
    }

    // Uploads the words, runs two kernels between timing events, and downloads the result.
    void timed_round_trip(cudaStream_t on, uint32_t* host, uint32_t* first, uint32_t* second, size_t words) {
        cudaEvent_t start, end;
        float milliseconds;
        CHECK(cudaEventCreate(&start));
        CHECK(cudaEventCreate(&end));
        host[0] = host[words - 1] = state;
        CHECK(cudaMemcpyAsync(first, host, words * sizeof *host, cudaMemcpyHostToDevice, on));
        CHECK(cudaEventRecord(start, on));
        filter<<<words / 256, 256, 0, on>>>(first, second, Scramble{1});
        filter<<<words / 256, 256, 0, on>>>(second, first, Scramble{2});
        CHECK(cudaEventRecord(end, on));
        CHECK(cudaMemcpyAsync(host, first, words * sizeof *host, cudaMemcpyDeviceToHost, on));
        CHECK(cudaStreamSynchronize(on));
        CHECK(cudaEventElapsedTime(&milliseconds, start, end));
        CHECK(cudaEventDestroy(start));
        CHECK(cudaEventDestroy(end));
        state = host[0] * 31 + host[words - 1] / 7;
    }

    int steps;
    uint32_t state;
    cudaStream_t stream = new_stream();
    uint32_t *lasting_host = nullptr, *lasting_device = nullptr;
};

}  // namespace

int main(int count, char** arguments) {
    return take_turns<Worker>(count, arguments, {
        {"thrust", {&Worker::sort_reduce_and_select}},
        {"frame", {&Worker::frames}},
        {"pinned-frame", {&Worker::frames_with_pinned_buffers}},
        {"request", {&Worker::requests}},
    });
}
