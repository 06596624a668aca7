#pragma once
#include <string>

#include "operands.hpp"

namespace tilejit::python {

/// What a call says beside its arguments. Each may be None.
struct LaunchKeywords {
  nb::handle stream, workspace;
};

/// A launch, and what it owes to the frameworks of its arrays. Those must outlive it.
class Launch {
 public:
  Launch(std::string_view kernel, PreparedLaunch&& prepared, Operands&& operands, const LaunchKeywords& keywords);

  void run() const;
  /// For outputs that nothing else has seen yet.
  void run_unnoticed() const;

  std::size_t workspace_bytes() const { return prepared_.workspace_bytes(stream_); }

 private:
  /// Calls `visit(object, index)` for those of the tensors that the launch writes.
  void for_each_output(const std::vector<Operands::Tensor>& tensors, const auto& visit) const;
  std::string name_of_argument(std::size_t index) const;

  std::string_view kernel_;
  PreparedLaunch prepared_;
  Operands operands_;
  Stream stream_;
  nb::handle lender_;  ///< A tensor whose allocator gives the workspace.
};

/// Throws unless it is None or a handle.
std::optional<Stream> to_stream(std::string_view kernel, nb::handle stream);

std::optional<Device> device_of(std::span<const Argument> arguments);

}  // namespace tilejit::python
