// Link with tilejit::command.
#pragma once

namespace tilejit {

/// The `tilejit` command, which also knows the kernels that this process has registered. Returns the exit status: 0, 1
/// for a failure, or 2 for a wrong command line. `warm` forks, so call it before starting threads or using a GPU.
///
///   int main(int argc, char** argv) {
///     tilejit::register_kernel(my_jit);
///     return tilejit::run_command(argc, argv);
///   }
int run_command(int argc, const char* const* argv);

namespace detail {
int run_command(int argc, const char* const* argv, void (*register_library)());
}  // namespace detail

}  // namespace tilejit
