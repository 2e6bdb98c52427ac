#!/usr/bin/env bash
# Installs the last commit outside the checkout, without the pins, and uses it.
#   quick: from a wheel, at the newest allowed versions. Runs a short comparison.
#   full:  from a wheel at the lowest allowed versions, and from a git URL at the newest. Also runs the README's quick
#          start, which downloads a pretrained network, and every export format.
set -euo pipefail
unset PYTHONDONTWRITEBYTECODE
checkout=$(git rev-parse --show-toplevel)
uv=$checkout/.venv/bin/uv
work_directory=$(mktemp -d)
trap 'rm -rf "$work_directory"' EXIT
cd "$work_directory"

# Creates the environment $1, installs the other arguments into it, activates it and enters it.
install_package() {
  "$uv" venv --quiet --python "$checkout/.venv/bin/python" "$1"
  "$uv" pip install --quiet --python "$1" "${@:2}"
  cd "$1"
  export PATH=$PWD/bin:$PATH BIOZOO_CACHE=$PWD/cache
  test -f lib/python*/site-packages/biozoo/py.typed
}

# Runs a command, and fails if it fails or if its standard error has a Python or absl warning.
run_without_warnings() {
  "$@" 2>stderr.txt || { cat stderr.txt >&2; return 1; }
  if grep -E 'Warning|WARNING|^[EWI][0-9]{4} ' stderr.txt >&2; then return 1; fi
}

check_comparison() {
  run_without_warnings biozoo compare tiny_cnn tiny_lateral_net --seeds 1 --epochs 1 --corruptions fog --out comparison
  test -s comparison/report.html
}

check_exports() {
  python -c "from PIL import Image; Image.linear_gradient('L').save('image.png')"
  for format in savedmodel onnx litert; do
    run_without_warnings biozoo export comparison/tiny_lateral_net/seed-0 --format $format --out $format
    run_without_warnings biozoo predict $format image.png | grep '^image.png,'
  done
}

# The README's first console block, as written, on TrashNet. Also the accuracy of the shipped weights.
check_with_test_data() {
  if [ -z "${BIOZOO_TEST_DATA:-}" ]; then
    echo "BIOZOO_TEST_DATA is not set: the quick start and the shipped weights are not checked."
    return
  fi
  tar -xzf "$BIOZOO_TEST_DATA/trashnet.tar.gz"
  mv trashnet photos
  cp -r photos/test/glass new_photos
  awk '/^```/ && inside { exit } inside { print } /^```console/ { inside = 1 }' "$work_directory/clone/README.md" >quick_start.sh
  run_without_warnings bash -e quick_start.sh >quick_start.txt
  test -s runs/photos/report.html
  test "$(grep -c '^new_photos/' quick_start.txt)" = "$(ls new_photos | wc -l)"
  python "$checkout/tests/zoo/shipped_weights.py" "$BIOZOO_TEST_DATA/mnist.npz"
}

check_everything() {
  check_comparison
  check_exports
  check_with_test_data
}

git clone --quiet "$checkout" clone
"$uv" build --quiet --wheel --python "$checkout/.venv/bin/python" --out-dir dist clone
if [ "$1" = quick ]; then
  (install_package wheel dist/*.whl; check_comparison)
else
  # uv lowers only direct requirements, so the wheel's own are listed as such.
  lowest=(--resolution lowest-direct --requirements clone/pyproject.toml --extra onnx --extra litert)
  (install_package wheel "${lowest[@]}" dist/*.whl; check_everything)
  (install_package git "biozoo[onnx,litert] @ git+file://$checkout"; check_everything)
fi
echo "The installation works."
