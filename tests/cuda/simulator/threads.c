/* The threads of a CUDA grid as coroutines on one CPU thread, in a shuffled order.
 *
 * Built under the name of the driver's library, so that cuda.bindings finds `libcuda.py` through it.
 */
#include <math.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { WARP = 32, MOST_THREADS = 1024, STACK = 1 << 17, TABLE = 1 << 12 };
enum { FINE, OUT_OF_BOUNDS, UNKNOWN_POINTER, NEGATIVE_INDEX, DEADLOCK };
enum { RUNNING, FINISHED, AT_BALLOT, AT_SHUFFLE, AT_WARP_BARRIER, AT_BLOCK_BARRIER };

static struct Thread {
    jmp_buf resume;
    int exists, state, given, lane, received;
} threads[MOST_THREADS];
static jmp_buf scheduler;
static void (*kernel)(void **);
static void **parameters;
static int current, block, blocks, failure;
static uint64_t seed;

static struct { char *base; int64_t size; } memory[TABLE];

static int place_of(char *base) {
    int place = (uint64_t)base * 0x9E3779B97F4A7C15 >> 52;
    while (memory[place].base && memory[place].base != base) place = (place + 1) % TABLE;
    return place;
}

void sim_forget(void) { memset(memory, 0, sizeof memory); }

void sim_allow(char *base, int64_t size) {
    int place = place_of(base);
    memory[place].base = base;
    memory[place].size = size;
}

static void wait_in(int state) {
    threads[current].state = state;
    if (!_setjmp(threads[current].resume)) _longjmp(scheduler, 1);
}

static void fail(int why) {
    failure = why;
    threads[current].exists = 0;
    wait_in(FINISHED);
}

/* An index is checked against the array that it is applied to, not just against all memory. */
void sim_check(char *base, int64_t index, int64_t item) {
    int place = place_of(base);
    if (index < 0) fail(NEGATIVE_INDEX);
    if (!memory[place].base) fail(UNKNOWN_POINTER);
    if (index >= memory[place].size / item) fail(OUT_OF_BOUNDS);
}

void sim_check_sign(int64_t index) { if (index < 0) fail(NEGATIVE_INDEX); }

void sim_check_span(int64_t margin) { if (margin < 0) fail(OUT_OF_BOUNDS); }

int sim_thread(void) { return current; }
int sim_block(void) { return block; }
int sim_blocks(void) { return blocks; }
void sim_sync_block(void) { wait_in(AT_BLOCK_BARRIER); }
void sim_sync_warp(void) { wait_in(AT_WARP_BARRIER); }

int sim_ballot(int flag) {
    threads[current].given = flag;
    wait_in(AT_BALLOT);
    return threads[current].received;
}

int sim_shuffle(int value, int lane) {
    threads[current].given = value;
    threads[current].lane = lane;
    wait_in(AT_SHUFFLE);
    return threads[current].received;
}

static void serve(void) {
    for (;;) {
        kernel(parameters);
        wait_in(FINISHED);
    }
}

static void step(int thread) {
    static char *stacks[MOST_THREADS];
    static ucontext_t context;
    current = thread;
    if (_setjmp(scheduler)) return;
    if (threads[thread].exists) _longjmp(threads[thread].resume, 1);
    if (!stacks[thread]) stacks[thread] = malloc(STACK);
    threads[thread].exists = 1;
    getcontext(&context);
    context.uc_stack.ss_sp = stacks[thread];
    context.uc_stack.ss_size = STACK;
    makecontext(&context, serve, 0);
    setcontext(&context);
}

static int all_in(int first, int count, int state) {
    for (int k = first; k < first + count; k++)
        if (threads[k].state != state) return 0;
    return 1;
}

static int release_warp(int first) {
    struct Thread *warp = threads + first;
    int state = warp->state;
    unsigned votes = 0;
    if (state < AT_BALLOT || state > AT_WARP_BARRIER || !all_in(first, WARP, state)) return 0;
    for (int k = 0; k < WARP; k++) votes |= (unsigned)(warp[k].given != 0) << k;
    for (int k = 0; k < WARP; k++) {
        warp[k].received = state == AT_SHUFFLE ? warp[warp[k].lane % WARP].given : (int)votes;
        warp[k].state = RUNNING;
    }
    return 1;
}

static void shuffled(int *order, int count) {
    for (int k = 0; k < count; k++) {
        seed = seed * 6364136223846793005 + 1442695040888963407;
        int other = (seed >> 33) % (k + 1);
        order[k] = other == k ? k : order[other];
        order[other] = k;
    }
}

/* Each warp runs as far as it can, so one that misses a barrier gets far ahead of the others. */
static void run_block(int size) {
    int warps[MOST_THREADS / WARP], lanes[WARP];
    do {
        for (int k = 0; k < size; k++) threads[k].state = RUNNING;
        shuffled(warps, size / WARP);
        for (int w = 0; w < size / WARP; w++)
            do {
                shuffled(lanes, WARP);
                for (int k = 0; k < WARP; k++) {
                    step(WARP * warps[w] + lanes[k]);
                    if (failure) return;
                }
            } while (release_warp(WARP * warps[w]));
    } while (all_in(0, size, AT_BLOCK_BARRIER));
    if (!all_in(0, size, FINISHED)) failure = DEADLOCK;
}

int sim_launch(void (*function)(void **), void **words, int grid, int size, uint64_t order_seed) {
    int *order = malloc(grid * sizeof *order);
    kernel = function, parameters = words, blocks = grid, seed = order_seed, failure = FINE;
    shuffled(order, grid);
    for (int k = 0; k < grid && !failure; k++) {
        block = order[k];
        run_block(size);
    }
    free(order);
    for (int k = 0; k < size && failure; k++) threads[k].exists = 0;
    return failure;
}

/* What the kernels use of libdevice. */
double __nv_dmul_rn(double a, double b) { return a * b; }
double __nv_sqrt(double x) { return sqrt(x); }
double __nv_floor(double x) { return floor(x); }
double __nv_ceil(double x) { return ceil(x); }
double __nv_fabs(double x) { return fabs(x); }
double __nv_fmin(double a, double b) { return fmin(a, b); }
double __nv_fmax(double a, double b) { return fmax(a, b); }
double __nv_pow(double a, double b) { return pow(a, b); }
double __nv_powi(double a, int b) { return pow(a, b); }
double __nv_exp(double x) { return exp(x); }
double __nv_erfc(double x) { return erfc(x); }
double __nv_sin(double x) { return sin(x); }
double __nv_cos(double x) { return cos(x); }
int __nv_ffs(int bits) { return __builtin_ffs(bits); }

void *(*sim_find_function)(const char *);

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
    *function = sim_find_function(name);
    if (status) *status = !*function;
    return 0;
}
