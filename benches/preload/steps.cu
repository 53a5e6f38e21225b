// An ordinary CUDA C++ program, which knows nothing of gpu-event-pool.
//
// usage: steps allocate|long|graph|launch THREADS STEPS
//
// For each line on its standard input, every thread takes that many steps on its own stream. The
// answer is a line with the microseconds for each step, as a mean over the threads, and a checksum.
// Each kernel works on the last one's result, so a block that is reused early changes the checksum.

#include <sched.h>

#include <barrier>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <iostream>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include <cuda_runtime.h>

#define CHECK(call) check(call, #call)

namespace {

constexpr size_t BLOCK_BYTES = 1024;
constexpr size_t IN_FLIGHT = 64;
constexpr uint64_t LONG_KERNEL_NANOSECONDS = 200'000;

void check(cudaError_t error, const char* call) {
    if (error != cudaSuccess) {
        std::fprintf(stderr, "steps: %s: %s\n", call, cudaGetErrorString(error));
        std::_Exit(1);
    }
}

__device__ uint64_t now() {
    uint64_t nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
}

__global__ void advance(const uint64_t* from, uint64_t* to, uint64_t nanoseconds) {
    if (nanoseconds > 0) {
        for (uint64_t end = now() + nanoseconds; now() < end;) {}
    }
    *to = *from * 6364136223846793005u + 1442695040888963407u;
}

// One thread's stream, and the number that its kernels advance.
class Worker {
public:
    Worker(uint64_t seed, int steps) : steps(steps) {
        CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        CHECK(cudaMallocAsync(&state, BLOCK_BYTES, stream));
        CHECK(cudaMemcpyAsync(state, &seed, sizeof seed, cudaMemcpyHostToDevice, stream));
        wait();
    }

    void only_launch() {
        for (int step = 0; step < steps; step++) launch(state, state, 0);
    }

    void short_steps() { tracked_steps(0); }

    void long_steps() { tracked_steps(LONG_KERNEL_NANOSECONDS); }

    // The steps' allocations, launches and frees, captured once.
    void replay_graph() {
        if (!replay) {
            cudaGraph_t graph;
            CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
            chain(0, [] {});
            CHECK(cudaStreamEndCapture(stream, &graph));
            CHECK(cudaGraphInstantiate(&replay, graph, 0));
            CHECK(cudaGraphDestroy(graph));
        }
        CHECK(cudaGraphLaunch(replay, stream));
    }

    void wait() { CHECK(cudaStreamSynchronize(stream)); }

    uint64_t result() {
        uint64_t value;
        CHECK(cudaMemcpyAsync(&value, state, sizeof value, cudaMemcpyDeviceToHost, stream));
        wait();
        return value;
    }

private:
    void launch(const uint64_t* from, uint64_t* to, uint64_t nanoseconds) {
        advance<<<1, 1, 0, stream>>>(from, to, nanoseconds);
        CHECK(cudaGetLastError());
    }

    // Each step allocates a block, fills it from the last step's, and frees that one.
    void chain(uint64_t nanoseconds, auto after_launch) {
        uint64_t* last = state;
        for (int step = 1; step <= steps; step++) {
            uint64_t* next = state;
            if (step < steps) CHECK(cudaMallocAsync(&next, BLOCK_BYTES, stream));
            launch(last, next, nanoseconds);
            after_launch();
            if (last != state) CHECK(cudaFreeAsync(last, stream));
            last = next;
        }
    }

    // Each launch gets a fresh event, and one wait retires half of those in flight.
    void tracked_steps(uint64_t nanoseconds) {
        std::deque<cudaEvent_t> events;
        auto retire = [&](size_t count) {
            if (count > 0) CHECK(cudaEventSynchronize(events[count - 1]));
            for (; count > 0; count--, events.pop_front()) CHECK(cudaEventDestroy(events.front()));
        };
        chain(nanoseconds, [&] {
            CHECK(cudaEventCreateWithFlags(&events.emplace_back(), cudaEventDisableTiming));
            CHECK(cudaEventRecord(events.back(), stream));
            if (events.size() == IN_FLIGHT) retire(IN_FLIGHT / 2);
        });
        retire(events.size());
    }

    int steps;
    cudaStream_t stream;
    uint64_t* state;
    cudaGraphExec_t replay = nullptr;
};

// Cores differ in pace, so the processes that are compared must use the same ones.
void pin(int index, int threads) {
    cpu_set_t set;
    if (sched_getaffinity(0, sizeof set, &set) != 0) std::abort();
    std::vector<int> allowed;
    for (int core = 0; core < CPU_SETSIZE; core++) {
        if (CPU_ISSET(core, &set)) allowed.push_back(core);
    }
    CPU_ZERO(&set);
    CPU_SET(allowed[allowed.size() - 1 - index * allowed.size() / threads], &set);
    if (sched_setaffinity(0, sizeof set, &set) != 0) std::abort();
}

}  // namespace

int main(int count, char** arguments) {
    const std::map<std::string, void (Worker::*)()> works = {
        {"allocate", &Worker::short_steps},
        {"long", &Worker::long_steps},
        {"graph", &Worker::replay_graph},
        {"launch", &Worker::only_launch},
    };
    const int threads = count == 4 ? std::atoi(arguments[2]) : 0;
    const int steps = count == 4 ? std::atoi(arguments[3]) : 0;
    if (threads < 1 || steps < 1 || !works.contains(arguments[1])) {
        std::fputs("usage: steps allocate|long|graph|launch THREADS STEPS\n", stderr);
        return 2;
    }
    const auto work = works.at(arguments[1]);

    // Everything here is written on one side of the barrier and read on the other.
    std::barrier turn(threads + 1);
    bool has_turn = false;
    std::vector<std::chrono::duration<double, std::micro>> times(threads);
    std::vector<uint64_t> results(threads);

    std::vector<std::jthread> workers;
    for (int index = 0; index < threads; index++) {
        workers.emplace_back([&, index] {
            Worker worker(index, steps);
            // Only now, or the driver's own threads would inherit the core.
            pin(index, threads);
            for (turn.arrive_and_wait(); has_turn; turn.arrive_and_wait()) {
                const auto begun = std::chrono::steady_clock::now();
                (worker.*work)();
                worker.wait();
                times[index] = std::chrono::steady_clock::now() - begun;
                results[index] = worker.result();
                turn.arrive_and_wait();
            }
        });
    }

    for (std::string line;;) {
        has_turn = bool(std::getline(std::cin, line));
        turn.arrive_and_wait();
        if (!has_turn) return 0;
        turn.arrive_and_wait();
        double time = 0;
        uint64_t checksum = 0;
        for (int index = 0; index < threads; index++) {
            time += times[index].count();
            checksum = checksum * 31 + results[index];
        }
        std::cout << time / threads / steps << ' ' << checksum << std::endl;
    }
}
