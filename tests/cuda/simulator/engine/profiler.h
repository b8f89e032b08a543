// Counts what a profiler would, and models the cycles of each block. `model.py` has the rest.
#pragma once

#include <algorithm>
#include <vector>

#include "machine.h"

enum class Traffic : int32_t { NONE, LOAD, STORE, ATOMIC };  // to memory other than shared

struct Cost {
    int32_t issued;   // machine instructions
    int32_t latency;  // cycles until the result can be used
    Traffic traffic;
};

struct Counts {
    int64_t instructions, lane_instructions;
    int64_t loads, load_sectors, stores, store_sectors;  // requests, and their 32-byte sectors
    int64_t cache_lines;
};

// What Python asks for, and gets back.
struct Profile {
    const Cost *costs;      // by instruction
    int64_t *block_cycles;  // by block of the grid
    Counts counts;
};

// Times one warp that has an SM to itself, and whose loads all hit the L1 cache. Within a basic
// block an instruction issues when its operands are ready, and does not hold up those after it.
class Profiler {
    static constexpr int LOAD_CYCLES = 31, CYCLES_PER_LINE = 2, ATOMIC_CYCLES = 300;
    static constexpr int BRANCH_CYCLES = 10;

    Profile &profile;
    std::vector<int64_t> ready;  // by register: the cycle at which its value arrives
    int64_t issued = 0, last_issue = 0;  // in the present basic block

    // Returns the latency of the access.
    int count_traffic(const Warp &warp, const Instruction &instruction, const Cost &cost) {
        Word sectors[WARP], *end = sectors;
        for (int lane : each_lane{warp.active})
            *end++ = (warp[instruction.sources[0]][lane] + instruction.offset) / 32;
        std::sort(sectors, end);
        end = std::unique(sectors, end);
        int sector_count = end - sectors;
        auto share_a_line = [](Word a, Word b) { return a / 4 == b / 4; };
        int lines = std::unique(sectors, end, share_a_line) - sectors;

        Counts &counts = profile.counts;
        counts.cache_lines += lines;
        if (cost.traffic == Traffic::ATOMIC) return ATOMIC_CYCLES;
        if (cost.traffic == Traffic::STORE) {
            counts.stores++, counts.store_sectors += sector_count;
            return cost.latency;
        }
        counts.loads++, counts.load_sectors += sector_count;
        return LOAD_CYCLES + CYCLES_PER_LINE * lines;
    }

  public:
    int64_t cycle = 0;  // at which the present basic block began

    Profiler(Profile &profile, int register_count) : profile(profile), ready(register_count) {}

    void before(const Warp &warp, const Instruction &instruction) {
        const Cost &cost = profile.costs[&instruction - warp.launch->instructions];
        int latency = cost.latency;
        if (cost.traffic != Traffic::NONE) latency = count_traffic(warp, instruction, cost);
        issued += cost.issued;
        int64_t issue = cycle + issued;
        for (int32_t source : instruction.sources) issue = std::max(issue, ready[source]);
        if (cost.issued) last_issue = std::max(last_issue, issue);
        for (int32_t target : instruction.targets)
            if (target != DISCARDED) ready[target] = issue + latency;
    }

    void after(const Warp &warp, const BasicBlock &block) {
        cycle = std::max(cycle, last_issue);
        if (block.condition) {
            cycle = std::max(cycle, ready[block.condition]) + BRANCH_CYCLES;
            issued++;
        }
        profile.counts.instructions += issued;
        profile.counts.lane_instructions += issued * std::popcount(warp.active);
        issued = 0;
    }
};
