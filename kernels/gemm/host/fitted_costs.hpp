// The cost model's constants that are fitted to timings. `./run fit-gemm` rewrites the numbers; see docs/gemm.md.
#pragma once

namespace tilejit::kernels {

/// Times are in clocks of one SM, and rates are for one clock.
struct FittedCosts {
  double launch_clocks = 1955;               // from the launch to the first product, and after the last store
  double dram_rate = 2587;                   // bytes, for the whole GPU
  double idle_dram_share = 0.05449;          // of that, lost for the share of SMs that have no tile
  double displaced_bytes = 3.485e+07;        // what L2 writes back to make room for an operand that stays
  double displaced_share = 0.04641;          // of that, the writes that compete with the reads
  double fetch_clocks = 0.4907;              // for each sum of a thread: the epilogue's code first comes from DRAM
  double load_rate = 81.84;                  // bytes that one SM takes in
  double outside_cost = 1.591;               // what a row adds to its time if it lies outside the tensor
  double outside_column_cost = 3.017;        // and a column, where the operand doesn't run along K
  double shared_slow_share = 0.2236;         // of the next, for a tile that a cluster's blocks load together
  double straddle_cost = 0.05836;            // what a row adds to its time if it lies in two lines of L2
  double box_clocks = 18.67;                 // the least that one TMA load takes
  double load_latency = 1735;                // what the stages must cover
  double step_overhead = 19.27;              // barriers, where the products are too short to hide them
  double narrow_panel_factor = 1.231;        // for shared rows that aren't multiples of 128 bytes
  double few_for_teams_factor = 1.175;       // with fewer than four stages, teams wait for loads
  double easy_load_share = 0.6502;           // of a step, that its loads can take at no cost
  double stall_share = 0.4285;               // of the rest of their time, what stalls the products where K is long
  double stall_depth = 550.1;                // bytes along K at which half of that stall is reached
  double shared_power = 0.2113;              // clocks lost to the power limit for each clock of reading
  double line_rate = 202.6;                  // whole lines of 128 bytes that L2 serves, for the whole GPU
  double part_line_rate = 78.91;             // and rows that straddle two lines, or fill only part of one
  double unmerged_share = 0.4258;            // of the requests for lines that neighbouring SMs also ask for
  double neighbourhood = 14.96;              // SMs whose requests can merge
  double unhidden_share = 0.9394;            // of a tile's own time, where it waits for L2
  double cluster_clocks = 320.8;             // starting and ending together
  double tile_overhead = 60.98;              // the tensor cores run dry at the end of a tile
  double turn_clocks = 116.9;                // and for less long where another team takes over
  double store_rate = 16.86;                 // bytes that one SM sends out
  double panel_clocks = 7.623;               // for each TMA store of a warp
  double strip_clocks = 74.46;               // and for each strip of a transposed tile
  double odd_row_factor = 4.812;             // for rows that TMA can't take
  double turning_latency = 60.9;             // the tensor cores stand still around the transposing of operands
  double byte_square_clocks = 1.943;         // for each 64 bytes of an 8-bit operand that is transposed
  double word_square_clocks = 1.066;         // and of an f32 one
  double promotion_factor = 0.125;           // clocks that the tensor cores lose for each column that a band promotes
  double promotion_latency = 64.9;           // from a warpgroup's product to its next, besides the additions
  double scale_clocks = 200;                 // for each stretch of steps whose block scales come together
  double addition_clocks = 2.3;              // for each sum of a thread
  double split_clocks = 1742;                // the second kernel
  double partial_rate = 1301;                // bytes that it reads
  double odd_store_factor = 2.039;           // for an output whose rows TMA can't take
  double stream_clocks = 1603;               // stream-K's arithmetic, and its stores that don't overlap the next tile
  double hand_over_clocks = 3481;            // from one block's sums to another's, through L2
  double hand_over_rate = 15.22;             // bytes of them
  double staggered_bytes = 6.628e+06;        // of operands, at which L2 loses half of what stream-K's blocks read again
  double staggered_share = 0.3973;           // of those reads, the most that go to the DRAM
  double early_share = 0.01742;              // of the loads that start before the last kernel ends, what is hidden
  double conversion_rate = 28.9;             // packed weights
  double conversion_share = 0.287;           // of their time, what the tensor cores lose
  double lone_conversion_factor = 0.632;     // where a warp has no other to take turns with
  double serial_share = 0.643;               // of one warpgroup's products, what its conversions don't overlap
  double conversion_latency = 249;           // from a stage's arrival to its first product
  double sliced_conversion_factor = 0.7325;  // with many warps that each convert little
  double sliced_shared_factor = 0.8773;      // and read their operands themselves
  double sliced_tensor_share = 0.3023;       // of the products' time, what they don't hide
  double sliced_step_clocks = 64.7;          // barriers and addresses, for each warpgroup
  double unrolled_saving = 0.6122;           // of that, what a step in an unrolled lap saves
  double sliced_wgmma_clocks = 35.14;        // for the wait that ends a step on wgmma
  double meeting_clocks = 60.6;              // the slices' sums go through shared memory
  double meeting_rate = 11.5;                // sums
  double room_clocks = 211.9;                // saved by a block that starts beside the last kernel's
  double queue_bytes = 3.22e+04;             // of packed weights, that an SM should have on their way
  double queue_rate = 146;                   // weights beyond those, which are converted after the DRAM has finished
  double held_share = 0.234;                 // of a step, that such a slot is in use
  double byte_conversion_factor = 1.24;      // for 8-bit weights
  double paired_share = 0.618;               // of a warpgroup's own time, what counts where two blocks share an SM
  double part_clocks = 183.5;                // for each split that the second kernel adds
  double grouped_line_factor = 1.48;         // since neighbours in different groups share less
  double look_up_clocks = 151.7;             // for the place of a group's tile
  double reread_share = 0.1809;              // of a group's weights, what its second tile takes from the DRAM again
  double team_end_share = 0.01894;           // of a team's epilogue, what it takes from the other's products
  double third_warpgroup_factor = 1.17;      // for the products of packed weights
};

/// Packed weights have their own values, so that a fit to one kind of GEMM leaves the other's choices alone.
inline constexpr FittedCosts packed_costs{
    .launch_clocks = 2640,
    .dram_rate = 1570,
    .idle_dram_share = 0.0221,
    .displaced_bytes = 4e+07,
    .displaced_share = 0.14,
    .fetch_clocks = 2.54,
    .load_rate = 88.4,
    .outside_cost = 1.11,
    .outside_column_cost = 2.9,
    .shared_slow_share = 0.294,
    .straddle_cost = 0.51,
    .box_clocks = 44.4,
    .load_latency = 1610,
    .step_overhead = 7.79,
    .narrow_panel_factor = 1.09,
    .few_for_teams_factor = 1.05,
    .easy_load_share = 0.368,
    .stall_share = 0.278,
    .stall_depth = 6770,
    .shared_power = 0.253,
    .line_rate = 73,
    .part_line_rate = 40.7,
    .unmerged_share = 0.523,
    .neighbourhood = 16.7,
    .unhidden_share = 0.205,
    .cluster_clocks = 330,
    .tile_overhead = 221,
    .turn_clocks = 175,
    .store_rate = 27.8,
    .panel_clocks = 50.9,
    .strip_clocks = 102,
    .odd_row_factor = 5.3,
    .split_clocks = 1880,
    .partial_rate = 1660,
    .odd_store_factor = 2.04,
    .stream_clocks = 1230,
    .hand_over_clocks = 3680,
    .hand_over_rate = 18.6,
    .staggered_share = 0,
    .early_share = 0.331,
    .room_clocks = 358,
    .part_clocks = 180,
    .grouped_line_factor = 1.51,
    .look_up_clocks = 245,
    .reread_share = 0.275,
    .team_end_share = 0.107,
};

}  // namespace tilejit::kernels
