"""The tokens that tell Whisper the language and the task."""

from pathlib import Path

from ortdiff.errors import OrtdiffError
from ortdiff.model.inputs.settings import Settings
from ortdiff.text import closest

# A fine-tuned model often states its language by name, and lists its tokens by code.
_NAMES = """
af afrikaans, am amharic, ar arabic, as assamese, az azerbaijani, ba bashkir, be belarusian, bg bulgarian, bn bengali,
bo tibetan, br breton, bs bosnian, ca catalan, ca valencian, cs czech, cy welsh, da danish, de german, el greek,
en english, es spanish, es castilian, et estonian, eu basque, fa persian, fi finnish, fo faroese, fr french,
gl galician, gu gujarati, ha hausa, haw hawaiian, he hebrew, hi hindi, hr croatian, ht haitian, ht haitian creole,
hu hungarian, hy armenian, id indonesian, is icelandic, it italian, ja japanese, jw javanese, ka georgian, kk kazakh,
km khmer, kn kannada, ko korean, la latin, lb luxembourgish, lb letzeburgesch, ln lingala, lo lao, lt lithuanian,
lv latvian, mg malagasy, mi maori, mk macedonian, ml malayalam, mn mongolian, mr marathi, ms malay, mt maltese,
my myanmar, my burmese, ne nepali, nl dutch, nl flemish, nn nynorsk, no norwegian, oc occitan, pa punjabi, pa panjabi,
pl polish, ps pashto, ps pushto, pt portuguese, ro romanian, ro moldavian, ro moldovan, ru russian, sa sanskrit,
sd sindhi, si sinhala, si sinhalese, sk slovak, sl slovenian, sn shona, so somali, sq albanian, sr serbian,
su sundanese, sv swedish, sw swahili, ta tamil, te telugu, tg tajik, th thai, tk turkmen, tl tagalog, tr turkish,
tt tatar, uk ukrainian, ur urdu, uz uzbek, vi vietnamese, yi yiddish, yo yoruba, yue cantonese, zh chinese, zh mandarin
"""
CODES = {name: code for code, name in (entry.strip().split(" ", 1) for entry in _NAMES.split(","))}


def language_and_task(settings: Settings, model: Path | None) -> list[int]:
    """For a multilingual model. `forced_decoder_ids` count only where neither is stated, as in transformers.

    Without a language, transformers.js takes English.
    """
    stated = settings.keys() & {"language", "task"}
    forced = {} if stated else dict(settings.get("forced_decoder_ids", []))
    language, task = str(settings.get("language", "en")).lower(), settings.get("task", "transcribe")
    languages, tasks = settings.get("lang_to_id", {}), settings.get("task_to_id", {})
    token = f"<|{CODES.get(language, language.strip('<|>'))}|>"
    for what, value, is_known, known in (
        ("language", language, forced.get(1) or token in languages, CODES),
        ("task", task, forced.get(2) or task in tasks, tasks),
    ):
        if not is_known:
            raise OrtdiffError(
                f"the configuration beside {model} has no token for the {what} {value!r}{closest(value, known)}"
            )
    return [forced.get(1) or languages[token], forced.get(2) or tasks[task]]
