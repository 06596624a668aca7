#pragma once
#include <tilejit/kernels/paged_decode.hpp>

#include "attention/heads.hpp"

namespace tilejit::kernels {

/// Checked, and with no choice left open but `blocks`, which may follow the device at launch.
struct DecodeParameters {
  Heads heads;
  int page_size;
  bool log_sum_exp;
  PagedDecodeTuning tuning;
};

/// Takes q, k, v, block_table, lengths, out, then log_sum_exp if it applies, then the rules' arguments.
void trace_decode(const DecodeParameters& parameters, const MakeAttentionRules& make_rules);

}  // namespace tilejit::kernels
