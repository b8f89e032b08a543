// The table of instructions, and the entry point that lets `cuda.bindings` load this as libcuda.
#include "machine.h"

extern "C" {

// Null for an instruction that the simulator does not know.
Operation sim_operation(const char *name) {
    static const InstructionSet set = [] {
        InstructionSet all;
        define_integer_arithmetic(all);
        define_float_arithmetic(all);
        define_memory_access(all);
        define_control(all);
        return all;
    }();
    auto found = set.find(name);
    return found == set.end() ? nullptr : found->second;
}

// Set by `libcuda.py`, which has the driver's functions.
void *(*sim_find_function)(const char *);

int cuGetProcAddress_v2(const char *name, void **function, int, uint64_t, int *status) {
    *function = sim_find_function(name);
    if (status) *status = !*function;
    return 0;
}

// Stands for any function of the driver while only the caller's own time is measured.
int sim_do_nothing() { return 0; }
}
