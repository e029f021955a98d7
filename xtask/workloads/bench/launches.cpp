// Prints the nanoseconds that the launch of an empty Kokkos kernel takes, in the best of many rounds.
#include <Kokkos_Core.hpp>
#include <algorithm>
#include <cstdio>
#include <string>

int main(int count, char **arguments) {
    Kokkos::initialize(count, arguments);
    const std::string name = "solver::apply_stencil_to_interior";
    const int launches = 100000;
    double best = 1e9;
    for (int round = 0; round < 50; round++) {
        Kokkos::Timer timer;
        for (int launch = 0; launch < launches; launch++)
            Kokkos::parallel_for(name, Kokkos::RangePolicy<>(0, 1), [](int) { __asm__ volatile(""); });
        best = std::min(best, timer.seconds());
    }
    printf("%f\n", best * 1e9 / launches);
    Kokkos::finalize();
}
