// Steps of one tiny kernel on a stream for each thread, with various things made and destroyed around it.
// Each kernel works on the last one's result, so a block that is reused early changes the checksum.

#include <atomic>
#include <deque>

#include "turns.h"

namespace {

constexpr size_t BLOCK_BYTES = 1024;
constexpr size_t BURST_EVENTS = 20'000;
constexpr size_t LIVE_EVENTS = 100'000;

__global__ void advance(const uint64_t* from, uint64_t* to) {
    *to = *from * 6364136223846793005u + 1442695040888963407u;
}

// One thread's stream, and the number that its kernels advance.
class Worker {
public:
    Worker(uint64_t seed, int steps) : steps(steps) {
        CHECK(cudaMallocAsync(&state, BLOCK_BYTES, stream));
        CHECK(cudaMemcpyAsync(state, &seed, sizeof seed, cudaMemcpyHostToDevice, stream));
        wait();
    }

    void only_launch() {
        for (int step = 0; step < steps; step++) launch(state, state);
    }

    // The steps' allocations, launches and frees, captured once.
    void replay_graph() {
        if (!replay) {
            cudaGraph_t graph;
            CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
            chain();
            CHECK(cudaStreamEndCapture(stream, &graph));
            CHECK(cudaGraphInstantiate(&replay, graph, 0));
            CHECK(cudaGraphDestroy(graph));
        }
        CHECK(cudaGraphLaunch(replay, stream));
    }

    void only_streams() {
        for (int step = 0; step < steps; step++) CHECK(cudaStreamDestroy(new_stream()));
    }

    void stream_for_each_step() {
        for (int step = 0; step < steps; step++) {
            cudaStream_t own = new_stream();
            serve_on(own);
            CHECK(cudaStreamDestroy(own));
        }
    }

    void thread_for_each_step() {
        for (int step = 0; step < steps; step++) std::jthread([&] { serve_on(cudaStreamPerThread); });
    }

    // Another thread frees each block, on a stream of its own that waits for the block's kernel.
    void hand_off() {
        struct Parcel { uint64_t* block; cudaEvent_t filled; };
        std::vector<Parcel> parcels(steps);
        std::atomic<int> sent = 0;
        if (!other_stream) other_stream = new_stream();
        std::jthread receiver([&] {
            for (int step = 0; step < steps; step++) {
                while (sent <= step) {}
                CHECK(cudaStreamWaitEvent(other_stream, parcels[step].filled));
                CHECK(cudaEventDestroy(parcels[step].filled));
                CHECK(cudaFreeAsync(parcels[step].block, other_stream));
            }
            CHECK(cudaStreamSynchronize(other_stream));
        });
        for (auto& [block, filled] : parcels) {
            CHECK(cudaMallocAsync(&block, BLOCK_BYTES, stream));
            launch(state, block);
            launch(block, state);
            filled = record_new_event();
            sent++;
        }
    }

    // A step is a whole burst.
    void event_bursts() {
        for (int step = 0; step < steps; step++) {
            launch(state, state);
            while (live.size() < BURST_EVENTS) live.push_back(record_new_event());
            wait();
            for (; !live.empty(); live.pop_front()) CHECK(cudaEventDestroy(live.front()));
        }
    }

    // Each step replaces the oldest.
    void many_live_events() {
        while (live.size() < LIVE_EVENTS) live.push_back(record_new_event());
        for (int step = 0; step < steps; step++) {
            CHECK(cudaEventDestroy(live.front()));
            live.pop_front();
            launch(state, state);
            live.push_back(record_new_event());
        }
    }

    // The driver's best case, where a block that stays keeps the page mapped.
    void small_plain_blocks() {
        if (!lasting) CHECK(cudaMalloc(&lasting, BLOCK_BYTES));
        for (int step = 0; step < steps; step++) pass_through_plain_block(BLOCK_BYTES);
    }

    // A step is one block of many that live together.
    void many_small_plain_blocks() {
        std::vector<uint64_t*> blocks(steps);
        for (auto& block : blocks) CHECK(cudaMalloc(&block, BLOCK_BYTES));
        launch(state, blocks.back());
        launch(blocks.back(), state);
        for (auto block : blocks) CHECK(cudaFree(block));
    }

    // Our worst case, where no size comes twice.
    void plain_blocks_of_new_sizes() {
        for (int step = 0; step < steps; step++) pass_through_plain_block((4 << 20) + 8 * sizes_used++);
    }

    void ordered_blocks_of_new_sizes() {
        for (int step = 0; step < steps; step++) {
            uint64_t* block;
            CHECK(cudaMallocAsync(&block, BLOCK_BYTES + 8 * (sizes_used++ % 100'000), stream));
            launch(state, block);
            launch(block, state);
            CHECK(cudaFreeAsync(block, stream));
        }
    }

    void wait() { CHECK(cudaStreamSynchronize(stream)); }

    uint64_t result() {
        uint64_t value;
        CHECK(cudaMemcpyAsync(&value, state, sizeof value, cudaMemcpyDeviceToHost, stream));
        wait();
        return value;
    }

private:
    static cudaStream_t new_stream() {
        cudaStream_t stream;
        CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        return stream;
    }

    cudaEvent_t record_new_event() {
        cudaEvent_t event;
        CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
        CHECK(cudaEventRecord(event, stream));
        return event;
    }

    void serve_on(cudaStream_t own) {
        uint64_t* block;
        CHECK(cudaMallocAsync(&block, BLOCK_BYTES, own));
        advance<<<1, 1, 0, own>>>(state, block);
        advance<<<1, 1, 0, own>>>(block, state);
        CHECK(cudaFreeAsync(block, own));
        CHECK(cudaStreamSynchronize(own));
    }

    void pass_through_plain_block(size_t bytes) {
        uint64_t* block;
        CHECK(cudaMalloc(&block, bytes));
        launch(state, block);
        launch(block, state);
        CHECK(cudaFree(block));
    }

    void launch(const uint64_t* from, uint64_t* to) {
        advance<<<1, 1, 0, stream>>>(from, to);
        CHECK(cudaGetLastError());
    }

    // Each step allocates a block, fills it from the last step's, and frees that one.
    void chain() {
        uint64_t* last = state;
        for (int step = 1; step <= steps; step++) {
            uint64_t* next = state;
            if (step < steps) CHECK(cudaMallocAsync(&next, BLOCK_BYTES, stream));
            launch(last, next);
            if (last != state) CHECK(cudaFreeAsync(last, stream));
            last = next;
        }
    }

    int steps;
    cudaStream_t stream = new_stream(), other_stream = nullptr;
    uint64_t *state, *lasting = nullptr;
    size_t sizes_used = 0;
    std::deque<cudaEvent_t> live;
    cudaGraphExec_t replay = nullptr;
};

}  // namespace

int main(int count, char** arguments) {
    return take_turns<Worker>(count, arguments, {
        {"graph", {&Worker::replay_graph}},
        {"launch", {&Worker::only_launch}},
        {"streams", {&Worker::only_streams}},
        {"stream-each", {&Worker::stream_for_each_step}},
        {"thread-each", {.run = &Worker::thread_for_each_step, .is_pinned = false}},
        {"hand-off", {.run = &Worker::hand_off, .is_pinned = false}},
        {"bursts", {&Worker::event_bursts}},
        {"live", {&Worker::many_live_events}},
        {"small", {&Worker::small_plain_blocks}},
        {"many-small", {&Worker::many_small_plain_blocks}},
        {"new-sizes", {&Worker::plain_blocks_of_new_sizes}},
        {"new-ordered-sizes", {&Worker::ordered_blocks_of_new_sizes}},
    });
}
