// For each line with a number of seconds, spends 70% of them in one kernel and 30% in another, in short launches.
// Both kernels have the same code, so only their labels tell them apart. Debian's Kokkos has no OpenMP back end,
// so each kernel shares its work with an OpenMP worker by itself. An argument is the seconds of an unrelated thread.
#include <Kokkos_Core.hpp>
#include <cstdio>
#include <ctime>
#include <string>
#include <thread>
#include <unistd.h>

static double cpu_seconds() {
    timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

extern "C" __attribute__((noinline)) void burn(double seconds) {
    for (double end = cpu_seconds() + seconds; cpu_seconds() < end;)
        for (volatile int turn = 0; turn < 2000; turn = turn + 1) {}
}

static void launch(const std::string &name, double seconds) {
    Kokkos::parallel_for(name, 1, [=](int) {
#pragma omp parallel num_threads(2)
        burn(seconds);
    });
}

// Stands in for a library's own thread, such as the one with which MPI makes progress.
extern "C" __attribute__((noinline)) void make_progress(double seconds) {
    for (double end = cpu_seconds() + seconds; cpu_seconds() < end;)
        for (volatile int turn = 0; turn < 2000; turn = turn + 1) {}
}

int main(int count, char **arguments) {
    Kokkos::initialize(count, arguments);
    std::thread progress;
    if (count > 1) progress = std::thread(make_progress, std::stod(arguments[1]));
    for (double seconds; scanf("%lf", &seconds) == 1; puts(""), fflush(stdout)) {
        if (seconds < 0) {
            // The answer comes from inside a kernel, which then waits for the next line.
            Kokkos::Profiling::pushRegion("<input>;\n");
            int sum;
            Kokkos::parallel_reduce("wait", 1, [](int, int &value) {
                puts(""), fflush(stdout);
                scanf("%d", &value);
            }, sum);
            Kokkos::Profiling::popRegion();
        }
        for (double spent = 0; spent < seconds; spent += 0.0023) {
            Kokkos::Profiling::pushRegion("step");
            Kokkos::Profiling::pushRegion("solve");
            launch("stencil", 0.0023 * 0.7);
            Kokkos::Profiling::popRegion();
            Kokkos::Profiling::pushRegion("check");
            launch("norm", 0.0023 * 0.3);
            Kokkos::Profiling::popRegion();
            Kokkos::Profiling::popRegion();
        }
    }
    if (progress.joinable()) progress.join();
    Kokkos::finalize();
}
