#include "compiler/ir/verify.hpp"

#include "support/test.hpp"

namespace tilejit::ir {
namespace {

template <class... Nodes>
Block block_of(Nodes... nodes) {
  return {Stmt(std::move(nodes), {})...};
}

Program program_of(Block body) {
  return {.kernels = {{.block_indices = {make_index("bx", 1)}, .grid = {integer(1)}, .body = std::move(body)}}};
}

template <class... Nodes>
void verify_body(Nodes... nodes) {
  verify(program_of(block_of(std::move(nodes)...)));
}

Region tile(const std::vector<int>& shape, DType dtype = DType::i32, Space space = Space::shared) {
  return whole(make_buffer("tile", dtype, space, shape));
}

}  // namespace

TEST_CASE("verify follows the scopes of variables") {
  const Var x = make_var("x");
  const Let let{x, integer(1)};
  const Print use{"", {ref(x)}};
  CHECK_NOTHROW(verify_body(let, If{boolean(true), block_of(use)}));
  CHECK_THROWS_WITH(verify_body(use, let), test::contains("outside its scope"));
  CHECK_THROWS_WITH(verify_body(If{boolean(true), block_of(let), block_of(use)}), test::contains("outside its scope"));
  CHECK_THROWS_WITH(verify_body(For{x, integer(0), ref(x)}), test::contains("outside its scope"));
  CHECK_THROWS_WITH(verify_body(let, let), test::contains("bound twice"));
}

TEST_CASE("verify checks the types of scalar statements") {
  const Buffer a = tile({4}).buffer;
  const Expr zero = integer(0), wide = integer(0, DType::i64);
  CHECK_NOTHROW(verify_body(Store{a, {zero}, zero}, Atomic{Op::max, a, {zero}, zero}));
  CHECK_THROWS_WITH(verify_body(Store{a, {zero}, wide}), test::contains("another type"));
  CHECK_THROWS_WITH(verify_body(Store{a, {wide}, zero}), test::contains("an index isn't an i32"));
  CHECK_THROWS_WITH(verify_body(Store{a, {}, zero}), test::contains("wrong rank"));
  CHECK_THROWS_WITH(verify_body(Atomic{Op::multiply, a, {zero}, zero}), test::contains("no such atomic"));
  CHECK_THROWS_WITH(verify_body(If{zero}), test::contains("isn't a boolean"));
  CHECK_THROWS_WITH(verify_body(Store{tile({4}, DType::i32, Space::global).buffer, {zero}, zero}),
                    test::contains("undeclared"));
}

TEST_CASE("verify checks tile operations") {
  const Copy copy{tile({4}), tile({4}), integer(0)};
  const auto gemm = [](const Region& b) { return Gemm{tile({2, 3}), b, tile({2, 4}), false, false, boolean(false)}; };
  CHECK_NOTHROW(verify_body(copy, gemm(tile({3, 4})), Reduce{Op::add, tile({2, 3}), tile({3})}));
  CHECK_THROWS_WITH(verify_body(Copy{tile({4}), tile({4, 1}), integer(0)}), test::contains("shapes differ"));
  CHECK_THROWS_WITH(verify_body(gemm(tile({4, 3}))), test::contains("shapes disagree"));
  CHECK_THROWS_WITH(verify_body(gemm(tile({3, 4}, DType::f16))), test::contains("mixes floats and integers"));
  CHECK_THROWS_WITH(verify_body(Reduce{Op::add, tile({2, 3}), tile({2})}), test::contains("shapes disagree"));
  CHECK_THROWS_WITH(verify_body(Scan{tile({4}), tile({4}), 1}), test::contains("dimension is out of range"));
  CHECK_THROWS_WITH(verify_body(Parallel{{make_index("i", 2)}, {2}, block_of(copy)}),
                    test::contains("inside Parallel"));
  CHECK_THROWS_WITH(verify_body(Barrier{}), test::contains("scheduled statement"));
}

TEST_CASE("verify checks what a launch needs") {
  Program program = program_of({});
  program.kernels[0].grid[0] = ref(make_var("n"));
  CHECK_THROWS_WITH(verify(program), test::contains("known at launch"));
  program.dynamics.push_back(program.kernels[0].grid[0]->var);
  CHECK_THROWS_WITH(verify(program), test::contains("no tensor's extent"));
}

}  // namespace tilejit::ir
