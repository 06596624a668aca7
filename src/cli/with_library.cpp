// The command is part of libtilejit, whose insides it uses. This adds the ready operations, which are above that.
#include <tilejit/command.hpp>
#include <tilejit/kernels/operation.hpp>

int tilejit::run_command(int argc, const char* const* argv) {
  return detail::run_command(argc, argv, kernels::register_all);
}
