// The cost model's constants that are fitted to timings. `./run fit-gemm` rewrites the numbers; see docs/gemm.md.
#pragma once

namespace tilejit::kernels {

/// Times are in clocks of one SM, and rates are for one clock.
struct FittedCosts {
  double launch_clocks = 9000;            // from the launch to the first product, and after the last store
  double dram_rate = 1470;                // bytes, for the whole GPU
  double idle_dram_share = 0.022;         // of that, lost for the share of SMs that have no tile
  double displaced_bytes = 4.0e7;         // what L2 holds, and writes back to make room for an operand that stays
  double displaced_share = 0.14;          // of that, the writes that compete with the reads
  double fetch_clocks = 3.6;              // for each sum of a thread: the epilogue's code first comes from DRAM
  double load_rate = 78;                  // bytes that one SM takes in
  double outside_cost = 1.09;             // what a row adds to its time if it lies outside the tensor
  double outside_column_cost = 3.8;       // and a column, where the operand doesn't run along K
  double shared_slow_share = 0.24;        // of those costs, for a tile that a cluster's blocks load together
  double straddle_cost = 0.51;            // what a row adds to its time if it lies in two lines of L2
  double box_clocks = 48;                 // the least that one TMA load takes
  double load_latency = 1600;             // what the stages must cover
  double step_overhead = 7.9;             // barriers, where the products are too short to hide them
  double narrow_panel_factor = 1.35;      // for shared rows that aren't multiples of 128 bytes
  double few_for_teams_factor = 1.21;     // with fewer than four stages, teams wait for loads
  double easy_load_share = 0.59;          // of a step, that its loads can take at no cost
  double stall_share = 0.29;              // of the rest of their time, what stalls the products where K is long
  double stall_depth = 7000;              // bytes along K at which half of that stall is reached
  double shared_power = 0.14;             // the GPU is limited by its power: clocks lost for each clock of reading
  double line_rate = 45;                  // whole lines of 128 bytes that L2 serves, for the whole GPU
  double part_line_rate = 32;             // and rows that straddle two lines, or fill only part of one
  double unmerged_share = 0.4;            // of the requests for lines that neighbouring SMs also ask for
  double neighbourhood = 17.3;            // SMs whose requests can merge
  double unhidden_share = 0.21;           // of a tile's own time, where it waits for L2
  double cluster_clocks = 420;            // starting and ending together
  double tile_overhead = 230;             // the tensor cores run dry at the end of a tile
  double turn_clocks = 220;               // and for less long where another team takes over
  double store_rate = 18.4;               // bytes that one SM sends out
  double panel_clocks = 52;               // for each TMA store of a warp
  double strip_clocks = 114;              // and for each strip of a transposed tile
  double odd_row_factor = 5;              // for rows that TMA can't take
  double turning_latency = 210;           // the tensor cores stand still around the transposing of operands
  double byte_square_clocks = 2.2;        // for each 64 bytes of an 8-bit operand that is transposed
  double word_square_clocks = 1.3;        // and of an f32 one
  double promotion_factor = 0.12;         // clocks that the tensor cores lose for each column that a band promotes
  double promotion_latency = 66;          // from a warpgroup's product to its next, besides the additions
  double addition_clocks = 2.5;           // for each sum of a thread
  double split_clocks = 4900;             // the second kernel
  double partial_rate = 1300;             // bytes that it reads
  double odd_store_factor = 2;            // for an output whose rows TMA can't take
  double stream_clocks = 300;             // stream-K's arithmetic, and its stores that don't overlap the next tile
  double hand_over_clocks = 2500;         // from one block's sums to another's, through L2
  double hand_over_rate = 30;             // bytes of them
  double early_share = 0.8;               // of the loads that start before the last kernel has ended, what that hides
  double conversion_rate = 55;            // packed weights
  double conversion_share = 0.25;         // of their time, what the tensor cores lose
  double lone_conversion_factor = 1.4;    // where a warp has no other to take turns with
  double serial_share = 0.85;             // of one warpgroup's conversion and products, what doesn't overlap
  double conversion_latency = 60;         // from a stage's arrival to its first product
  double sliced_conversion_factor = 1.1;  // with many warps that each convert little
  double sliced_shared_factor = 1.1;      // and read their operands themselves
  double sliced_tensor_share = 0.5;       // of the products' time, what they don't hide
  double sliced_step_clocks = 20;         // barriers and addresses, for each warpgroup
  double meeting_clocks = 100;            // the slices' sums go through shared memory
  double meeting_rate = 12;               // sums
  double room_clocks = 400;               // saved by a block that starts beside the last kernel's
  double queue_bytes = 45000;             // of packed weights, that an SM should have on their way
  double queue_rate = 55;                 // weights beyond those, which are converted after the DRAM has finished
  double held_share = 0.3;                // of a step, that such a slot is in use
};

}  // namespace tilejit::kernels
