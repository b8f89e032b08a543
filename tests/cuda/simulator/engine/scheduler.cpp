// Runs a grid: one block at a time, and in it one warp at a time, each as far as it can go.
//
// Lanes that have diverged run in the order of their basic blocks, which `flow.py` numbers so
// that they reconverge as early as they can. Unless a launch is profiled, everything that CUDA
// leaves open is shuffled: the order of the blocks, that of the warps, and which lanes lag behind.
#include <numeric>
#include <optional>
#include <random>

#include "profiler.h"

namespace {

constexpr Lanes ALL_LANES = ~Lanes(0);
constexpr int GARBAGE = 0xA5;

// Lanes that are at the start of the same basic block.
struct Path {
    int32_t basic_block;
    Lanes lanes;
};

class Paths {
    std::vector<Path> paths;  // the earliest basic block last

  public:
    void add(int32_t basic_block, Lanes lanes) {
        if (basic_block == RETURN || !lanes) return;
        auto place = paths.end();
        while (place != paths.begin() && place[-1].basic_block < basic_block) --place;
        if (place != paths.begin() && place[-1].basic_block == basic_block)
            place[-1].lanes |= lanes;
        else
            paths.insert(place, {basic_block, lanes});
    }

    // Removes and returns the earliest of these lanes.
    std::optional<Path> take(Lanes among = ALL_LANES) {
        for (int k = paths.size() - 1; k >= 0; k--) {
            Path taken = {paths[k].basic_block, paths[k].lanes & among};
            if (!taken.lanes) continue;
            paths[k].lanes &= ~among;
            if (!paths[k].lanes) paths.erase(paths.begin() + k);
            return taken;
        }
        return std::nullopt;
    }
};

// Runs one basic block, and adds to `paths` where its lanes go next.
void run_path(Warp &warp, Path path, Paths &paths, Profiler *profiler) {
    const BasicBlock &block = warp.launch->basic_blocks[path.basic_block];
    const Instruction *instructions = warp.launch->instructions;
    warp.activate(path.lanes);
    for (auto *next = instructions + block.begin; next < instructions + block.end; next++) {
        if (profiler) profiler->before(warp, *next);
        next->operation(warp, *next);
    }
    if (profiler) profiler->after(warp, block);

    Lanes taken = path.lanes;
    if (block.condition) {
        const Word *condition = warp[block.condition];
        Word holds = 0;
        for (Word lane = 0; lane < WARP; lane++) holds |= (condition[lane] & 1) << lane;
        taken &= holds;
        paths.add(block.if_false, path.lanes & ~taken);
    }
    paths.add(block.if_true, taken);
}

class WarpScheduler {
    Warp warp;
    std::mt19937_64 &random;
    Paths runnable;
    Lanes lagging = 0;  // these stand still until the others can go no further
    Lanes waiting = 0;
    int32_t waits_at[WARP];

    const BasicBlock &block_of(int lane) const { return warp.launch->basic_blocks[waits_at[lane]]; }
    Lanes members_of(int lane) const { return warp[block_of(lane).members][lane]; }

    const Instruction &instruction_of(int lane) const {
        return warp.launch->instructions[block_of(lane).begin];
    }

    // Lanes need not stay in step, so code that lacks a `sync_warp` must be able to go wrong.
    void choose_lagging_lanes() {
        uint64_t draw = random();
        lagging = !profiler && draw >> 63 ? Lanes(draw) : 0;
    }

    void advance(Path path) { run_path(warp, path, runnable, profiler ? &*profiler : nullptr); }

    void wait(Path path) {
        waiting |= path.lanes;
        for (int lane : each_lane{path.lanes}) {
            waits_at[lane] = path.basic_block;
            warp.sync_operand.lanes[lane] = warp[instruction_of(lane).sources[0]][lane];
        }
    }

    // Members may wait at different places in the code, but for the same operation and mask.
    void release_complete_groups(Lanes arrived) {
        while (arrived) {
            int first = std::countr_zero(arrived);
            Lanes members = members_of(first);
            if (!(members >> first & 1)) fail(Cause::DIVERGENT_WARP, first);
            arrived &= ~members;
            if (members & ~waiting) continue;
            for (int lane : each_lane{members})
                if (instruction_of(lane).operation != instruction_of(first).operation ||
                    members_of(lane) != members)
                    fail(Cause::DIVERGENT_WARP, lane);
            release(members);
        }
    }

    [[noreturn]] void fail(Cause cause, int lane) const {
        warp.fail(cause, instruction_of(lane), lane);
    }

  public:
    std::optional<Profiler> profiler;

    WarpScheduler(const Launch &launch, int block, int number, std::mt19937_64 &random,
                  Profile *profile)
        : random(random) {
        if (profile) profiler.emplace(*profile, launch.register_count);
        warp.launch = &launch;
        warp.registers = launch.registers + number * launch.register_count;
        warp.block = block;
        warp.first_thread = WARP * number;
        std::iota(warp[THREAD_INDEX], warp[THREAD_INDEX] + WARP, warp.first_thread);
        std::fill_n(warp[BLOCK_INDEX], WARP, block);
        std::fill_n(warp[BLOCK_COUNT], WARP, launch.blocks);
        runnable.add(0, ALL_LANES);
        choose_lagging_lanes();
    }

    // Until each lane has ended or waits for the whole block.
    void run() {
        while (true) {
            std::optional<Path> path = runnable.take(~lagging);
            if (!path && !lagging) break;
            if (!path) {
                lagging = 0;
                continue;
            }
            Sync sync = warp.launch->basic_blocks[path->basic_block].sync;
            if (sync == Sync::NONE) advance(*path);
            else wait(*path);
            if (sync == Sync::IN_WARP) release_complete_groups(path->lanes);
        }
        for (int lane : each_lane{waiting})
            if (block_of(lane).sync == Sync::IN_WARP) fail(Cause::DIVERGENT_WARP, lane);
    }

    // Runs the instruction that these lanes wait at, before any of them can reach the next one.
    void release(Lanes lanes) {
        Paths released;
        for (int lane : each_lane{lanes}) released.add(waits_at[lane], Lanes(1) << lane);
        while (std::optional<Path> path = released.take()) advance(*path);
        waiting &= ~lanes;
        choose_lagging_lanes();
    }

    bool has_ended() const { return !waiting; }

    // Fails unless all lanes wait at the barrier where the first waiting lane of `other` does.
    void require_same_barrier(const WarpScheduler &other) const {
        int witness = std::countr_zero(other.waiting);
        for (int lane = 0; lane < WARP; lane++)
            if (!(waiting >> lane & 1) || waits_at[lane] != other.waits_at[witness])
                warp.fail(Cause::DIVERGENT_BLOCK, other.instruction_of(witness), lane);
    }
};

std::vector<int> order_of(int count, std::mt19937_64 &random, bool shuffled) {
    std::vector<int> order(count);
    std::iota(order.begin(), order.end(), 0);
    if (shuffled) std::shuffle(order.begin(), order.end(), random);
    return order;
}

// Warps that meet at a barrier or at the end have all taken as long as the slowest.
int64_t align_clocks(std::vector<WarpScheduler> &warps) {
    int64_t latest = 0;
    for (auto &warp : warps) latest = std::max(latest, warp.profiler->cycle);
    for (auto &warp : warps) warp.profiler->cycle = latest;
    return latest;
}

void run_block(const Launch &launch, int block, std::mt19937_64 &random, Profile *profile) {
    for (int k = 0; k < launch.shared_array_count; k++) {
        const Array &shared = launch.arrays[launch.first_shared_array + k];
        std::memset(shared.start, GARBAGE, shared.bytes);
    }
    std::vector<WarpScheduler> warps;
    warps.reserve(launch.threads / WARP);
    for (int number = 0; number < launch.threads / WARP; number++)
        warps.emplace_back(launch, block, number, random, profile);
    while (true) {
        for (int number : order_of(warps.size(), random, !profile)) warps[number].run();
        if (profile) profile->block_cycles[block] = align_clocks(warps);
        auto waiter = std::ranges::find_if_not(warps, &WarpScheduler::has_ended);
        if (waiter == warps.end()) return;
        for (auto &warp : warps) warp.require_same_barrier(*waiter);
        for (auto &warp : warps) warp.release(ALL_LANES);
    }
}

void set_parameters(const Launch &launch) {
    for (int number = 0; number < launch.threads / WARP; number++) {
        Register *registers = launch.registers + number * launch.register_count;
        for (int k = 0; k < launch.parameter_count; k++)
            std::fill_n(registers[launch.parameter_registers[k]].lanes, WARP,
                        launch.parameter_values[k]);
    }
}

// A function of CUDA's math library. It has no barrier, and the profiler gives it a flat cost.
void call(Warp &warp, const Instruction &instruction) {
    Lanes callers = warp.active;
    Paths paths;
    paths.add(instruction.offset, callers);
    while (std::optional<Path> path = paths.take()) run_path(warp, *path, paths, nullptr);
    warp.activate(callers);
}

// Sources: the flag, and the members.
void ballot(Warp &warp, const Instruction &instruction) {
    Lanes votes = 0;
    for (int lane = 0; lane < WARP; lane++)
        votes |= Lanes(warp.sync_operand.lanes[lane] & 1) << lane;
    for (int lane : each_lane{warp.active})
        warp[instruction.targets[0]][lane] = votes & warp[instruction.sources[1]][lane];
}

void vote_any(Warp &warp, const Instruction &instruction) {
    ballot(warp, instruction);
    Word *votes = warp[instruction.targets[0]];
    for (int lane : each_lane{warp.active}) votes[lane] = votes[lane] != 0;
}

// Sources: the value, the lane to read, the packed limits of a segment, and the members.
void shuffle_from_lane(Warp &warp, const Instruction &instruction) {
    for (int lane : each_lane{warp.active}) {
        Word wanted = warp[instruction.sources[1]][lane];
        Word limits = warp[instruction.sources[2]][lane];
        int segment = limits >> 8 & 31, first = lane & segment;
        int source = first | (wanted & 31 & ~segment), last = first | (limits & 31 & ~segment);
        bool in_range = source <= last;
        if (!in_range) source = lane;
        if (!(warp[instruction.sources[3]][lane] >> source & 1))
            warp.fail(Cause::DIVERGENT_WARP, instruction, lane);
        warp[instruction.targets[0]][lane] = uint32_t(warp.sync_operand.lanes[source]);
        warp[instruction.targets[1]][lane] = in_range;
    }
}

}  // namespace

void define_control(InstructionSet &set) {
    set["call"] = set["call.uni"] = call;
    set["vote.sync.ballot.b32"] = ballot;
    set["vote.sync.any.pred"] = vote_any;
    set["shfl.sync.idx.b32"] = shuffle_from_lane;
    // The waiting is all that a barrier does.
    set["bar.sync"] = [](Warp &, const Instruction &) {};
    set["bar.warp.sync"] = [](Warp &, const Instruction &) {};
    set["trap"] = [](Warp &warp, const Instruction &instruction) {
        warp.fail(Cause::TRAP, instruction, std::countr_zero(warp.active));
    };
}

extern "C" void sim_launch(Launch *launch, Profile *profile) {
    std::mt19937_64 random(launch->seed);
    launch->fault = {};
    set_parameters(*launch);
    try {
        for (int block : order_of(launch->blocks, random, !profile))
            run_block(*launch, block, random, profile);
    } catch (const Fault &fault) {
        launch->fault = fault;
    }
}
