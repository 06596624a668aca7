// The catalogue's kernels, by the names that the modules beside this file use.
#include <tilejit/tilejit.h>

void register_blocks();
void register_products();
void register_sequences();

void tilejit_register_kernels() {
  register_blocks();
  register_products();
  register_sequences();
}
