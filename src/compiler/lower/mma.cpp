#include "compiler/analysis/gemm_choice.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/lower/addressing.hpp"
#include "compiler/lower/operations.hpp"
#include "compiler/lower/warp_tile.hpp"

namespace tilejit::lower {
namespace {

using namespace ir;

class MmaLowering {
 public:
  MmaLowering(Context& context, const TensorGemm& product)
      : context_(context),
        gemm_(product.gemm),
        tile_(ir::shape_of(gemm_.c), product.warps, context.thread() / layout::warp_size),
        depth_(passes::shape_of(gemm_).k),
        half_step_(mma_form(mma_sync_instruction, gemm_.a.buffer->dtype, gemm_.b.buffer->dtype).k / 2) {}

  void emit() {
    context_.repeat("k", depth_ / (2 * half_step_), [&](const Expr& step) {
      const Expr k = step * (2 * half_step_);
      const Buffer a = gemm_.a.buffer->space == Space::shared ? load_a(k) : nullptr;
      context_.repeat("n", tile_.width() / 16, [&](const Expr& pair) { multiply(a, k, pair * 16, 2); });
      if (tile_.width() % 16 != 0) multiply(a, k, integer(tile_.width() - 8), 1);
    });
  }

 private:
  /// Loads matrices of 8 rows by 16 bytes; this lane's is `mn_half` along M or N and `k_half` along K.
  void load_matrices(const thread::Registers& target, int count, const Region& operand, bool k_major, const Expr& mn,
                     const Expr& mn_half, const Expr& k, const Expr& k_half) {
    const Expr row = context_.lane() % 8;
    const Expr zero = integer(0);
    const auto indices = operand_indices(operand, k_major, mn + mn_half * 8 + (k_major ? row : zero),
                                         k + k_half * half_step_ + (k_major ? zero : row));
    context_.emit(thread::LoadMatrix{target, address_of(context_, operand.buffer, indices), count, !k_major});
  }

  Buffer load_a(const Expr& k) {
    Buffer a = context_.declare("a", gemm_.a.buffer->dtype, tile_.bands() * half_step_);
    context_.repeat("m", tile_.bands(), [&](const Expr& band) {
      load_matrices({a, simplify(band * half_step_)}, 4, gemm_.a, !gemm_.transpose_a, tile_.first_row(band),
                    context_.lane() / 8 % 2, k, context_.lane() / 16);
    });
    return a;
  }

  /// Multiplies every band by one or two tiles of b, 8 columns each.
  void multiply(const Buffer& loaded_a, const Expr& k, const Expr& column, int tiles) {
    const int per_tile = half_step_ / 2;
    const Buffer b = context_.declare("b", gemm_.b.buffer->dtype, tiles * per_tile);
    const auto load_b = [&](const Expr& band) {
      load_matrices({b, integer(0)}, 2 * tiles, gemm_.b, gemm_.transpose_b, tile_.first_column() + column,
                    context_.lane() / 16 % tiles, passes::k_of_b(gemm_, tile_.first_row(band), k),
                    context_.lane() / 8 % 2);
    };
    if (gemm_.batch == 1) load_b(integer(0));
    context_.repeat("m", tile_.bands(), [&](const Expr& band) {
      if (gemm_.batch > 1) load_b(band);
      const thread::Registers a =
          loaded_a ? thread::Registers{loaded_a, simplify(band * half_step_)}
                   : thread::Registers{context_.registers(gemm_.a.buffer), WarpTile::register_at(band, k, depth_)};
      context_.repeat("t", tiles, [&](const Expr& tile) {
        const Expr c = WarpTile::register_at(band, column + tile * 8, tile_.width());
        context_.emit(thread::Mma{{context_.registers(gemm_.c.buffer), c}, a, {b, simplify(tile * per_tile)}});
      });
    });
  }

  Context& context_;
  const Gemm& gemm_;
  WarpTile tile_;
  int depth_;
  int half_step_;  ///< Elements in 16 bytes.
};

}  // namespace

void lower_mma(Context& context, const TensorGemm& product) { MmaLowering(context, product).emit(); }

}  // namespace tilejit::lower
