"""The example data sets."""

from __future__ import annotations

import builtins
from pathlib import Path
from typing import TYPE_CHECKING

from chi_pk.library.files import folder, look_up

if TYPE_CHECKING:
    import pandas as pd

_FILES = {
    "theophylline": "theophylline.csv",
    "warfarin": "warfarin.csv",
    "phenobarbital": "phenobarbital.csv",
    "two_compartment": "two_compartment.csv",
    "lung_cancer_control_group": "lung-cancer/lxf_control_growth.csv",
    "lung_cancer_low_erlotinib_dose_group": "lung-cancer/lxf_low_erlotinib_dose.csv",
    "lung_cancer_medium_erlotinib_dose_group": "lung-cancer/lxf_medium_erlotinib_dose.csv",
    "lung_cancer_high_erlotinib_dose_group": "lung-cancer/lxf_high_erlotinib_dose.csv",
    "lung_cancer_single_erlotinib_dose_group": "lung-cancer/lxf_single_erlotinib_dose.csv",
}


class DataLibrary:
    """Example data. Each call returns a new DataFrame.

    The lung-cancer sets are in long format; the others are event tables.
    """

    def list(self) -> builtins.list[str]:
        """The names of all data sets."""
        return [*_FILES]

    def path(self, name: str) -> Path:
        """A data set's CSV file."""
        paths = {known: folder() / "data" / file for known, file in _FILES.items()}
        return look_up(name, paths, "data set")

    def describe(self, name: str) -> str:
        """A data set's study, columns, source and licence, as Markdown."""
        path = self.path(name)
        own = path.with_suffix(".md")
        return (own if own.exists() else path.with_name("SOURCES.md")).read_text(encoding="utf-8")

    def get(self, name: str) -> pd.DataFrame:
        """A data set by name."""
        import pandas as pd

        return pd.read_csv(self.path(name))

    def theophylline(self) -> pd.DataFrame:
        """Concentrations in 12 subjects after one oral dose."""
        return self.get("theophylline")

    def warfarin(self) -> pd.DataFrame:
        """Concentrations and prothrombin complex activity in 32 subjects after one oral dose."""
        return self.get("warfarin")

    def phenobarbital(self) -> pd.DataFrame:
        """Sparse concentrations in 59 preterm infants under repeated boluses."""
        return self.get("phenobarbital")

    def two_compartment(self) -> pd.DataFrame:
        """Simulated sparse concentrations in 50 subjects after one oral dose."""
        return self.get("two_compartment")

    def lung_cancer_control_group(self) -> pd.DataFrame:
        """Tumour volumes of 8 untreated mice."""
        return self.get("lung_cancer_control_group")

    def lung_cancer_low_erlotinib_dose_group(self) -> pd.DataFrame:
        """Tumour volumes and concentrations of 8 mice on 6.25 mg/kg of erlotinib a day."""
        return self.get("lung_cancer_low_erlotinib_dose_group")

    def lung_cancer_medium_erlotinib_dose_group(self) -> pd.DataFrame:
        """Tumour volumes and concentrations of 8 mice on 25 mg/kg of erlotinib a day."""
        return self.get("lung_cancer_medium_erlotinib_dose_group")

    def lung_cancer_high_erlotinib_dose_group(self) -> pd.DataFrame:
        """Tumour volumes and concentrations of 6 mice on 100 mg/kg of erlotinib a day."""
        return self.get("lung_cancer_high_erlotinib_dose_group")

    def lung_cancer_single_erlotinib_dose_group(self) -> pd.DataFrame:
        """One concentration each from 30 mice after 100 mg/kg of erlotinib."""
        return self.get("lung_cancer_single_erlotinib_dose_group")
