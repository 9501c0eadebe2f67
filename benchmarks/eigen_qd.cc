// Eigen's solvers on QD's double-double type. Each matrix is by columns, and each value is a pair of doubles.
#include <qd/dd_real.h>

#define EIGEN_DEFAULT_DENSE_INDEX_TYPE int  // dd_real has no constructor from a long
#include <Eigen/Dense>

template <>
struct Eigen::NumTraits<dd_real> : Eigen::GenericNumTraits<dd_real> {
  static dd_real dummy_precision() { return 1024 * dd_real::_eps; }
  static dd_real highest() { return dd_real::_max; }
  static dd_real lowest() { return -dd_real::_max; }
};

using Matrix = Eigen::Matrix<dd_real, Eigen::Dynamic, Eigen::Dynamic>;
using Given = Eigen::Map<const Matrix>;
using Answer = Eigen::Map<Matrix>;

extern "C" void eigh(int n, const dd_real* a, dd_real* values) {
  Answer(values, n, 1) =
      Eigen::SelfAdjointEigenSolver<Matrix>(Given(a, n, n), Eigen::ComputeEigenvectors).eigenvalues();
}

extern "C" void svd(int n, const dd_real* a, dd_real* values) {
  Answer(values, n, 1) =
      Eigen::BDCSVD<Matrix>(Given(a, n, n), Eigen::ComputeThinU | Eigen::ComputeThinV).singularValues();
}

extern "C" void solve(int n, const dd_real* a, const dd_real* b, dd_real* x) {
  Answer(x, n, 1) = Eigen::PartialPivLU<Matrix>(Given(a, n, n)).solve(Given(b, n, 1));
}
