// The cost model's constants that are fitted to timings. `./run fit-gemm` rewrites the numbers; see docs/gemm.md.
#pragma once

namespace tilejit::kernels {

/// Times are in clocks of one SM, and rates are for one clock.
struct FittedCosts {
  /// Packed weights have their own values, so that a fit to one kind of GEMM leaves the other's choices alone.
  bool for_packed = false;
  constexpr double either(double plain, double packed) const { return for_packed ? packed : plain; }

  double launch_clocks = either(1955, 2640);          // from the launch to the first product, and after the last store
  double dram_rate = either(2587, 1570);              // bytes, for the whole GPU
  double idle_dram_share = either(0.05449, 0.0221);   // of that, lost for the share of SMs that have no tile
  double displaced_bytes = either(3.485e+07, 4e+07);  // what L2 writes back to make room for an operand that stays
  double displaced_share = either(0.04641, 0.14);     // of that, the writes that compete with the reads
  double fetch_clocks = either(0.4907, 2.54);  // for each sum of a thread: the epilogue's code first comes from DRAM
  double load_rate = either(81.84, 88.4);      // bytes that one SM takes in
  double outside_cost = either(1.591, 1.11);   // what a row adds to its time if it lies outside the tensor
  double outside_column_cost = either(3.017, 2.9);    // and a column, where the operand doesn't run along K
  double shared_slow_share = either(0.2236, 0.294);   // of the next, for a tile that a cluster's blocks load together
  double straddle_cost = either(0.05836, 0.51);       // what a row adds to its time if it lies in two lines of L2
  double box_clocks = either(18.67, 44.4);            // the least that one TMA load takes
  double load_latency = either(1735, 1610);           // what the stages must cover
  double step_overhead = either(19.27, 7.79);         // barriers, where the products are too short to hide them
  double narrow_panel_factor = either(1.231, 1.09);   // for shared rows that aren't multiples of 128 bytes
  double few_for_teams_factor = either(1.175, 1.05);  // with fewer than four stages, teams wait for loads
  double easy_load_share = either(0.6502, 0.368);     // of a step, that its loads can take at no cost
  double stall_share = either(0.4285, 0.278);     // of the rest of their time, what stalls the products where K is long
  double stall_depth = either(550.1, 6770);       // bytes along K at which half of that stall is reached
  double shared_power = either(0.2113, 0.253);    // clocks lost to the power limit for each clock of reading
  double line_rate = either(202.6, 73);           // whole lines of 128 bytes that L2 serves, for the whole GPU
  double part_line_rate = either(78.91, 40.7);    // and rows that straddle two lines, or fill only part of one
  double unmerged_share = either(0.4258, 0.523);  // of the requests for lines that neighbouring SMs also ask for
  double neighbourhood = either(14.96, 16.7);     // SMs whose requests can merge
  double unhidden_share = either(0.9394, 0.205);  // of a tile's own time, where it waits for L2
  double cluster_clocks = either(320.8, 330);     // starting and ending together
  double tile_overhead = either(60.98, 221);      // the tensor cores run dry at the end of a tile
  double turn_clocks = either(116.9, 175);        // and for less long where another team takes over
  double store_rate = either(16.86, 27.8);        // bytes that one SM sends out
  double panel_clocks = either(7.623, 50.9);      // for each TMA store of a warp
  double strip_clocks = either(74.46, 102);       // and for each strip of a transposed tile
  double odd_row_factor = either(4.812, 5.3);     // for rows that TMA can't take
  double turning_latency = 60.9;                  // the tensor cores stand still around the transposing of operands
  double byte_square_clocks = 1.943;              // for each 64 bytes of an 8-bit operand that is transposed
  double word_square_clocks = 1.066;              // and of an f32 one
  double promotion_factor = 0.125;           // clocks that the tensor cores lose for each column that a band promotes
  double promotion_latency = 64.9;           // from a warpgroup's product to its next, besides the additions
  double scale_clocks = 200;                 // for each stretch of steps whose block scales come together
  double addition_clocks = 2.3;              // for each sum of a thread
  double split_clocks = either(1742, 1880);  // the second kernel
  double partial_rate = either(1301, 1660);  // bytes that it reads
  double odd_store_factor = either(2.039, 2.04);  // for an output whose rows TMA can't take
  double stream_clocks = either(1603, 1230);  // stream-K's arithmetic, and its stores that don't overlap the next tile
  double hand_over_clocks = either(3481, 3680);  // from one block's sums to another's, through L2
  double hand_over_rate = either(15.22, 18.6);   // bytes of them
  double staggered_bytes = 6.628e+06;  // of operands, at which L2 loses half of what stream-K's blocks read again
  double staggered_share = either(0.3973, 0);   // of those reads, the most that go to the DRAM
  double early_share = either(0.01742, 0.331);  // of the loads that start before the last kernel ends, what is hidden
  double conversion_rate = 28.9;                // packed weights
  double conversion_share = 0.287;              // of their time, what the tensor cores lose
  double lone_conversion_factor = 0.632;        // where a warp has no other to take turns with
  double serial_share = 0.643;                  // of one warpgroup's products, what its conversions don't overlap
  double conversion_latency = 249;              // from a stage's arrival to its first product
  double sliced_conversion_factor = 0.7325;     // with many warps that each convert little
  double sliced_shared_factor = 0.8773;         // and read their operands themselves
  double sliced_tensor_share = 0.3023;          // of the products' time, what they don't hide
  double sliced_step_clocks = 64.7;             // barriers and addresses, for each warpgroup
  double unrolled_saving = 0.6122;              // of that, what a step in an unrolled lap saves
  double sliced_wgmma_clocks = 35.14;           // for the wait that ends a step on wgmma
  double meeting_clocks = 60.6;                 // the slices' sums go through shared memory
  double meeting_rate = 11.5;                   // sums
  double room_clocks = either(211.9, 358);      // saved by a block that starts beside the last kernel's
  double queue_bytes = 3.22e+04;                // of packed weights, that an SM should have on their way
  double queue_rate = 146;                      // weights beyond those, which are converted after the DRAM has finished
  double held_share = 0.234;                    // of a step, that such a slot is in use
  double byte_conversion_factor = 1.24;         // for 8-bit weights
  double paired_share = 0.618;                  // of a warpgroup's own time, what counts where two blocks share an SM
  double part_clocks = either(183.5, 180);      // for each split that the second kernel adds
  double grouped_line_factor = either(1.48, 1.51);  // since neighbours in different groups share less
  double look_up_clocks = either(151.7, 245);       // for the place of a group's tile
  double reread_share = either(0.1809, 0.275);  // of a group's weights, what its second tile takes from the DRAM again
  double team_end_share = either(0.01894, 0.107);  // of a team's epilogue, what it takes from the other's products
  double third_warpgroup_factor = 1.17;            // for the products of packed weights
};

}  // namespace tilejit::kernels
