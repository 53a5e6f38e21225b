// How the CUDA C++ programs take turns. They know nothing of gpu-event-pool.
//
// usage: PROGRAM WORK THREADS STEPS
//
// For each line on its standard input, every thread takes that many steps of that work. The answer is a
// line with the microseconds for each step, as a mean over the threads, and a checksum of the results.
#pragma once

#include <sched.h>

#include <barrier>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include <cuda_runtime.h>

#define CHECK(call) check(call, #call)

inline void check(cudaError_t error, const char* call) {
    if (error != cudaSuccess) {
        std::fprintf(stderr, "%s: %s\n", call, cudaGetErrorString(error));
        std::_Exit(1);
    }
}

// Cores differ in pace, so the processes that are compared must use the same ones.
inline void pin(int index, int threads) {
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

// A `Worker` is made from a seed and a number of steps, and has `wait` and `result`. Threads that start
// threads of their own are not pinned, since those would inherit the core.
template <class Worker>
struct Work {
    void (Worker::*run)();
    bool is_pinned = true;
};

template <class Worker>
int take_turns(int count, char** arguments, const std::map<std::string, Work<Worker>>& works) {
    const int threads = count == 4 ? std::atoi(arguments[2]) : 0;
    const int steps = count == 4 ? std::atoi(arguments[3]) : 0;
    if (threads < 1 || steps < 1 || !works.contains(arguments[1])) {
        std::cerr << "usage: " << arguments[0] << " WORK THREADS STEPS\nthe works:";
        for (const auto& [name, work] : works) std::cerr << ' ' << name;
        std::cerr << '\n';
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
            if (work.is_pinned) pin(index, threads);
            for (turn.arrive_and_wait(); has_turn; turn.arrive_and_wait()) {
                const auto begun = std::chrono::steady_clock::now();
                (worker.*work.run)();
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
