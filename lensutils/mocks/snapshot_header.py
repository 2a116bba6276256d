"""The header and the units of an HDF5 file of Gadget, Arepo, GIZMO, EAGLE or SWIFT."""

import math
import warnings
from dataclasses import dataclass, field
from typing import Any

import h5py
import numpy as np

from lensutils.errors import InputError
from lensutils.mocks.table1 import REDSHIFT, SNAPSHOT
from lensutils.physics.cosmology import ILLUSTRIS

ILLUSTRIS_1 = {
    "BoxSize": 75_000.0,
    "HubbleParam": ILLUSTRIS.h,
    "Omega0": ILLUSTRIS.Om0,
    "MassTable": [0, 4.40896524361e-4, 0, 0, 0, 0],
}
LENGTH = "UnitLength_in_cm"
MASS = "UnitMass_in_g"
DEFAULT_CGS = {LENGTH: 3.085678e21, MASS: 1.989e43}  # 1 kpc and 1e10 Msun
_SWIFT_KEYS = {LENGTH: "Unit length in cgs (U_L)", MASS: "Unit mass in cgs (U_M)"}
_GIZMO_KEYS = {LENGTH: "UnitLength_In_CGS", MASS: "UnitMass_In_CGS"}
_SYNONYMS = {
    "HubbleParam": ("h",),
    "Omega0": ("Omega_m", "Omega_Matter"),
    "OmegaBaryon": ("Omega_b", "Omega_Baryon"),
    "ScaleFactor": ("Scale-factor", "ExpansionFactor", "Time"),
}
# The attributes of a dataset in Arepo and Gadget-4, EAGLE, and SWIFT.
_SWIFT_CGS_KEY = "Conversion factor to CGS (not including cosmological corrections)"
_CGS_KEYS = "to_cgs", "CGSConversionFactor", _SWIFT_CGS_KEY
_A_KEYS = "a_scaling", "aexp-scale-exponent", "a-scale exponent"
_H_KEYS = "h_scaling", "h-scale-exponent", "h-scale exponent"
MASS_DATASETS = "Masses", "Mass", "DynamicalMasses"


@dataclass(frozen=True)
class Unit:
    """A unit of `size` × a^`a_exponent` × h^`h_exponent`, with `size` in kpc or in 1e10 Msun."""

    size: float
    a_exponent: float
    h_exponent: float
    origin: str = field(default="", compare=False)  # where it is declared; empty for the default

    def format_value(self, base_unit: str) -> str:
        """Return the unit and its origin as text."""
        exponents = {"a": self.a_exponent, "h": self.h_exponent}
        factors = "".join(f" {name}^{power:g}" for name, power in exponents.items() if power)
        origin = f"from {self.origin}" if self.origin else "assumed, since the file declares none"
        return f"{self.size:.4g} × {base_unit}{factors}, {origin}"


def read_header_unit(file: h5py.File, header: dict[str, Any], key: str) -> Unit:
    """Return the unit of `LENGTH` or `MASS` that the header declares, or else Gadget's default."""
    a_exponent = float(key == LENGTH)
    for name in key, _SWIFT_KEYS[key], _GIZMO_KEYS[key]:
        if name in header:
            size = _require_positive(header[name], name, file) / DEFAULT_CGS[key]
            # GIZMO has divided its unit by h, unless it is a round number.
            is_round = is_close(size, 10.0 ** round(math.log10(size)))
            has_h = name == key or (name == _GIZMO_KEYS[key] and is_round)
            return Unit(size, a_exponent, -float(has_h), f"the attribute {name}")
    return Unit(1.0, a_exponent, -1.0)


def read_units(
    file: h5py.File, header: dict[str, Any], key: str, datasets: list[Any]
) -> list[Unit]:
    """Return each dataset's own unit, or else the header's, or else that of another dataset."""
    default = read_header_unit(file, header, key)
    units: list[Unit | None] = []
    for dataset in datasets:
        attributes = _to_scalars(getattr(dataset, "attrs", {}))
        if not attributes.keys() & {*_CGS_KEYS, *_A_KEYS, *_H_KEYS}:
            units.append(None)
            continue
        origin = f"the attributes of {dataset.name[1:]}"
        cgs = get_first(attributes, _CGS_KEYS) or default.size * DEFAULT_CGS[key]
        size = float(_require_positive(cgs, f"The unit in {origin}", file))
        size /= DEFAULT_CGS[key]
        size = default.size if is_close(size, default.size) else size
        a_exponent = float(get_first(attributes, _A_KEYS, default.a_exponent))
        h_exponent = float(get_first(attributes, _H_KEYS, default.h_exponent))
        units.append(Unit(size, a_exponent, h_exponent, origin))
    if not default.origin:
        default = next(filter(None, units), default)
    return [unit or default for unit in units]


def read_header(file: h5py.File, redshift: float | None) -> dict[str, Any]:
    """Return the header, completed with Illustris-1's constants unless it contradicts them."""
    header = read_attributes(file, "Parameters", "Cosmology", "Units", "Header")
    if "Omega_cdm" in header:
        header.setdefault("Omega_m", header["Omega_cdm"] + header.get("Omega_b", 0))
    for key, synonyms in _SYNONYMS.items():
        if (value := get_first(header, (key, *synonyms))) is not None:
            header[key] = value
    name = np.asarray(header.get("SimulationName", "Illustris-1")).astype(str).item()
    is_illustris_1 = name in ("Illustris-1", "L75n1820FP") and all(
        np.shape(header.get(key, value)) == np.shape(value)
        and np.allclose(header.get(key, value), value, rtol=1e-3, atol=1e-3)
        for key, value in ILLUSTRIS_1.items()
    )
    needs_table = "PartType1" in file and get_first(file["PartType1"], MASS_DATASETS) is None
    required_keys = [key for key in ILLUSTRIS_1 if key != "MassTable" or needs_table]
    if missing := ", ".join(key for key in required_keys if key not in header):
        # Illustris's web service writes none of the groups in which other codes declare units.
        if not is_illustris_1 or {"Parameters", "Cosmology", "Units"} & set(file):
            raise InputError(f"The header of {file.filename} lacks {missing}.")
        warnings.warn(f"{file.filename} lacks {missing}; assuming Illustris-1's.", stacklevel=3)
        header = ILLUSTRIS_1 | header
    for length in header["BoxSize"] if np.shape(header["BoxSize"]) == (3,) else [header["BoxSize"]]:
        _require_positive(length, "BoxSize", file)
    _require_positive(header["Omega0"], "Omega0", file)
    if (h := _require_positive(header["HubbleParam"], "HubbleParam", file)) > 2:
        raise InputError(f"HubbleParam in {file.filename} is {h:g}; expected H0 / 100 km/s/Mpc.")
    if "ScaleFactor" in header and "Redshift" not in header:
        if header.get("ComovingIntegrationOn", 1):
            redshift = 1 / _require_positive(header["ScaleFactor"], "The scale factor", file) - 1
    elif is_illustris_1 and header.get("SnapshotNumber", header.get("SnapNum")) == SNAPSHOT:
        redshift = REDSHIFT
    if header.setdefault("Redshift", redshift) is None:
        raise InputError(f"The header of {file.filename} gives no redshift.")
    if not -1e-3 < header["Redshift"] < math.inf:
        raise InputError(f"The header of {file.filename} gives a redshift of {header['Redshift']}.")
    return header


def read_attributes(file: h5py.File, *names: str) -> dict[str, Any]:
    """Merge the attributes of those groups that exist; a later group takes precedence."""
    return _to_scalars(
        {k: v for name in names if name in file for k, v in file[name].attrs.items()}
    )


def _to_scalars(attributes: Any) -> dict[str, Any]:
    """SWIFT stores each scalar as an array of one element."""
    return {key: np.asarray(value).squeeze()[()] for key, value in attributes.items()}


def get_first(mapping: Any, keys: tuple[str, ...], default: Any = None) -> Any:
    """Return the value of the first of `keys` that is in `mapping`."""
    return next((mapping[key] for key in keys if key in mapping), default)


def is_close(value: float, expected: float, tolerance: float = 1e-3) -> bool:
    """Codes round the parsec and the solar mass differently, by less than the default tolerance."""
    return math.isclose(value, expected, rel_tol=tolerance)


def _require_positive(value: Any, name: str, file: h5py.File) -> Any:
    if not (np.ndim(value) == 0 and np.asarray(value).dtype.kind in "iuf" and 0 < value < math.inf):
        raise InputError(f"{name} in {file.filename} is {value}, not a positive number.")
    return value
