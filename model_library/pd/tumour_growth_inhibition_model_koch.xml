<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core"
      xmlns:sbml="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2">
  <model id="tumour_growth_inhibition_model_koch" name="Tumour growth inhibition (Koch)"
         timeUnits="day">
    <notes>
      <body xmlns="http://www.w3.org/1999/xhtml">
        <p class="description">
          A tumour (tumor) grows exponentially and then linearly, with a smooth transition. Drug
          kills cancer cells in proportion to its concentration. The defaults are placeholders.
        </p>
        <p class="reference">
          Koch G, Walz A, Lahu G, Schropp J (2009). Modeling of tumor growth and anticancer
          effects of combination therapy. J Pharmacokinet Pharmacodyn 36:179-197.
        </p>
      </body>
    </notes>
    <annotation>
      <library xmlns="urn:chi-pk:library" outputs="global.tumour_volume" input="global.drug_concentration"/>
    </annotation>
    <listOfUnitDefinitions>
      <unitDefinition id="cm3" name="cm^3">
        <listOfUnits>
          <unit kind="litre" exponent="1" scale="-3" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="day" name="d">
        <listOfUnits>
          <unit kind="second" exponent="1" scale="0" multiplier="86400"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="per_day" name="1/d">
        <listOfUnits>
          <unit kind="second" exponent="-1" scale="0" multiplier="86400"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="cm3_per_day" name="cm^3/d">
        <listOfUnits>
          <unit kind="litre" exponent="1" scale="-3" multiplier="1"/>
          <unit kind="second" exponent="-1" scale="0" multiplier="86400"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="mg_per_L" name="mg/L">
        <listOfUnits>
          <unit kind="gram" exponent="1" scale="-3" multiplier="1"/>
          <unit kind="litre" exponent="-1" scale="0" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="L_per_mg_per_day" name="L/mg/d">
        <listOfUnits>
          <unit kind="litre" exponent="1" scale="0" multiplier="1"/>
          <unit kind="gram" exponent="-1" scale="-3" multiplier="1"/>
          <unit kind="second" exponent="-1" scale="0" multiplier="86400"/>
        </listOfUnits>
      </unitDefinition>
    </listOfUnitDefinitions>
    <listOfParameters>
      <parameter id="drug_concentration" name="Drug concentration" value="1" units="mg_per_L" constant="true"/>
      <parameter id="kappa" name="Potency of the drug" value="1" units="L_per_mg_per_day" constant="true"/>
      <parameter id="lambda_0" name="Half the exponential growth rate" value="1" units="per_day" constant="true"/>
      <parameter id="lambda_1" name="Linear growth rate" value="1" units="cm3_per_day" constant="true"/>
      <parameter id="tumour_volume" name="Tumour volume" value="1" units="cm3" constant="false"/>
    </listOfParameters>
    <listOfRules>
      <rateRule variable="tumour_volume">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply><minus/>
            <apply><divide/>
              <apply><times/>
                <cn sbml:units="dimensionless">2</cn>
                <ci>lambda_0</ci>
                <ci>lambda_1</ci>
                <ci>tumour_volume</ci>
              </apply>
              <apply><plus/>
                <apply><times/>
                  <cn sbml:units="dimensionless">2</cn>
                  <ci>lambda_0</ci>
                  <ci>tumour_volume</ci>
                </apply>
                <ci>lambda_1</ci>
              </apply>
            </apply>
            <apply><times/><ci>kappa</ci><ci>drug_concentration</ci><ci>tumour_volume</ci></apply>
          </apply>
        </math>
      </rateRule>
    </listOfRules>
  </model>
</sbml>
