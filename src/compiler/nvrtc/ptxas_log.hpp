// Reads what ptxas printed about registers and wgmma.
#pragma once
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tilejit::cuda {

/// For each thread.
struct RegisterUse {
  int registers = 0;
  int stack_bytes = 0;
  int spill_store_bytes = 0;
  int spill_load_bytes = 0;
};

/// From what ptxas printed. Nothing if it doesn't mention the kernel.
std::optional<RegisterUse> register_use(std::string_view log, std::string_view symbol);

/// Its lines on wgmma that it had to serialise.
std::vector<std::string> serialisation_notes(std::string_view log, std::string_view symbol);

/// Over all the kernels in the log.
int spilled_bytes(std::string_view log);
bool serialises_wgmma(std::string_view log);

}  // namespace tilejit::cuda
