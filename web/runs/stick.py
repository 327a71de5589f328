"""What the page shows of a stick before it is written."""

import hashlib
import json

from weedscout.configs.profiles import shipped
from weedscout.errors import SettingError
from weedscout.geo.units import VOLUME
from weedscout.survey.exporting import StagedExport
from weedscout.survey.options.wording import plainly
from weedscout.survey.spray.export_result import Mix
from weedscout.survey.spray.figure_text import area_text, money_saved
from weedscout.survey.spray.mixing import mix_title, name_of, tank_rows
from weedscout.survey.spray.operator_sheet import WATER_TEST_STEPS
from weedscout.survey.spray.staging import StagedField
from weedscout.survey.store.settings import sprayer_of
from weedscout.web.runs.replies import ShownMix, StickField, StickPreview, plain_notices


def check_display(name: str) -> str:
    if name not in shipped("displays"):  # Any other would name a file.
        raise SettingError(f"The display must be one of: {', '.join(shipped('displays'))}.")
    return name


def preview(export: StagedExport) -> StickPreview:
    content = json.dumps([(field.result, field.export.identity) for field in export.fields])
    is_test = export.fields[0].result["water_test"]
    return {
        "stamp": hashlib.sha256(content.encode()).hexdigest(),
        "fields": list(map(_field, export.fields)),
        "mixes": list(map(shown_mix, export.mixes)),
        "test_steps": WATER_TEST_STEPS if is_test else [],
    }


def shown_mix(mix: Mix) -> ShownMix:
    options = mix["options"]
    residue_l = sprayer_of(options).residue_l
    return {
        "title": mix_title(mix),
        "fields": mix["fields"],
        "tanks": tank_rows(mix),
        "residue": VOLUME.text(residue_l, options["units"]) if residue_l else None,
    }


def _field(field: StagedField) -> StickField:
    result, options = field.result, field.result["options"]
    return {
        "name": "Water test" if result["water_test"] else str(name_of(options)),
        "sprayer": sprayer_of(options).description,
        "area": area_text(result["sprayed_ha"], options["units"]),
        "volume": VOLUME.text(result["litres"], options["units"]),
        "saving_share": result.get("saving_share"),
        "money_saved": money_saved(result, options),
        "choices": result["choices"],
        "steps": list(map(plainly, field.steps)),
        "notices": plain_notices(result["notices"]),
    }
