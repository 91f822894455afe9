import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from ortdiff.evidence import Slip
from ortdiff.gate.options import Options
from ortdiff.judge.feeds import wrong_input
from ortdiff.model.inputs import Inputs
from ortdiff.model.load import load_model
from ortdiff.report.sentences.application import slips
from ortdiff.workflows.expected_inputs import check_inputs
from tests.models import model, node

MEAN, DEVIATION = (np.float32(values).reshape(3, 1, 1) for values in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))


def photo(seed=0, size=(48, 48), resample=Image.BICUBIC, box=None):
    """Large shapes and fine grain, in three channels that are much alike. From 0 to 1."""
    random = np.random.default_rng(seed)
    shapes = random.uniform(60, 190, (5, 5, 1)) + random.uniform(-25, 25, (5, 5, 3))
    large = np.asarray(Image.fromarray(np.uint8(shapes)).resize((192, 192), Image.BICUBIC))
    image = Image.fromarray(np.uint8(np.clip(large + random.normal(0, 8, large.shape), 0, 255)))
    return np.float32(image.resize(size, resample, box)).transpose(2, 0, 1)[None] / 255


SLIPS = {
    "channel order": lambda x: x[:, ::-1],
    "channels last": lambda x: x.transpose(0, 2, 3, 1).reshape(x.shape),
    "scale is wrong: the values are 25": lambda x: x * 255,
    "shifted by -0.": lambda x: x - 0.5,
    "upside down": lambda x: x[:, :, ::-1],
    "each channel": lambda x: (x - MEAN) / DEVIATION,
}


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.sampled_from(list(SLIPS)), st.booleans())
def test_one_slip_is_named_and_no_other(seed, words, is_decoded):
    fed = SLIPS[words](photo(seed, resample=Image.BILINEAR if is_decoded else Image.BICUBIC))
    told = " ".join(slips(wrong_input("x", fed, photo(seed), is_decoded=is_decoded).slip))
    assert words in told
    assert ("order" in told, "layout" in told) == (words == "channel order", words == "channels last")


def test_several_slips_are_told_together():
    right = photo(size=(40, 24))
    slip = wrong_input("x", SLIPS["channels last"](right[:, [1, 2, 0]] * 2 - 1), right).slip
    assert (slip.axes, slip.channels) == ((0, 2, 3, 1), (1, 2, 0))
    assert (*slip.scale, *slip.shift) == pytest.approx((2, -1), abs=1e-4)


@pytest.mark.parametrize("resample", [Image.BILINEAR, Image.LANCZOS, Image.BOX])
def test_another_filter_is_no_slip_of_a_picture_but_is_one_of_a_tensor(resample):
    assert wrong_input("x", photo(resample=resample), photo(), is_decoded=True) is None
    assert wrong_input("x", photo(resample=resample), photo()).slip == Slip(is_coarse=True)


@pytest.mark.parametrize("fed", [photo(1), photo(box=(12, 12, 180, 180)), photo() * 0, photo() * np.nan])
def test_another_picture_or_crop_differs_and_nothing_explains_it(fed):
    assert wrong_input("x", fed, photo(), is_decoded=True).slip is None


def test_rounding_is_no_difference_and_little_more_is_one():
    right = (photo() - MEAN) / DEVIATION
    assert wrong_input("x", np.float32((np.float64(photo()) - MEAN) / DEVIATION), right) is None
    assert wrong_input("x", right * np.float32(1 + 1e-5), right)
    assert wrong_input("x", photo() * 0.97, photo(), is_decoded=True).slip.scale == pytest.approx((0.97,))


def test_a_dull_picture_may_be_half_a_level_darker_and_not_five():
    dull = np.round(photo() * 40) / 255
    assert wrong_input("x", dull - 0.5 / 255, dull, is_decoded=True) is None
    assert wrong_input("x", dull - 5 / 255, dull, is_decoded=True).slip.shift == pytest.approx((-5 / 255,))


def test_what_is_clear_in_a_picture_may_be_black_as_on_a_canvas(tmp_path):
    fed = photo()
    pixels = np.dstack([*np.round(fed[0] * 255), np.tri(48) * 255])
    Image.fromarray(np.uint8(pixels)).save(tmp_path / "logo.png")
    inputs = Inputs([{"x": fed * np.tri(48, dtype=np.float32)}], labels=["run 1"])
    loaded = load_model(model([node("Neg", "x", "y")], {"x": fed}))
    assert check_inputs([(loaded, inputs)], Options(image=(tmp_path / "logo.png",))) == [[]]
    assert inputs.notes[0].startswith("In run 1 the application fed what logo.png gives")


def test_tokens_are_exact():
    right = np.int64([[101, 7, 8, 9, 102]])
    assert wrong_input("ids", right[:, 1:-1], right).slip == Slip(ends=(-1, -1))
    other = wrong_input("ids", np.int64([[101, 7, 6, 9, 102]]), right)
    assert (other.where.first, other.got, other.expected, other.slip) == ((0, 2), "6", "8", None)
